// RUN: fusec-opt %s -fuse-expand-composites -fuse-simplify -fuse-kernels -fuse-schedule-gpu=arch=sm_80 | FileCheck %s
// RUN: not fusec-opt %s -fuse-schedule-gpu=arch=sm_1 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: unknown architecture 'sm_1'; use sm_70

// CHECK-LABEL: func.func @fixed
// CHECK: variants = [#fuse.schedule.cuda_along_row<axis = 1, lanes = 4, unroll = 6, group = 32, keep = registers>]
func.func @fixed(%x: tensor<128x768xf32>) -> tensor<128x768xf32> {
  %y = fuse.composite "softmax"(%x) {axes = array<i64: 1>} : (tensor<128x768xf32>) -> tensor<128x768xf32>
  return %y : tensor<128x768xf32>
}

// Vectors need an aligned length, and only a huge tensor needs 64-bit indices.
// CHECK-LABEL: func.func @symbolic
// CHECK:      lanes = 4, unroll = 2, group = 1, when = <{{[^>]*}}n mod 4{{[^>]*}}>>
// CHECK-SAME: lanes = 1, unroll = 4, group = 1, when = <n le 1073741824>>
// CHECK-SAME: lanes = 4, unroll = 2, group = 1, wide = true, when = <n mod 4 le 0>>
// CHECK-SAME: lanes = 1, unroll = 4, group = 1, wide = true>]
!t = tensor<?xf32, #fuse.sizes<n>>
func.func @symbolic(%x: !t) -> !t {
  %y = arith.addf %x, %x : !t
  return %y : !t
}
