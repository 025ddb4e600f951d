// RUN: fusec-opt %s -fuse-expand-composites -fuse-simplify -fuse-pack-weights=cpu=x86-64-v3 | FileCheck %s
// RUN: fusec-opt %s -fuse-expand-composites -fuse-simplify -fuse-pack-weights=cpu=x86-64-v3 \
// RUN:   -fuse-kernels -fuse-schedule=cpu=x86-64-v3 | FileCheck %s --check-prefix=FUSED

!x = tensor<?x64xf32, #fuse.sizes<m>>
!y = tensor<?x20xf32, #fuse.sizes<m>>
!levels = tensor<20x64xi8>
!w = tensor<20x64xf32>

// CHECK-LABEL: func.func @nibbles_stay_nibbles
// CHECK:         %[[WORDS:.+]] = fuse.kernel "pack_0"({{.*}} -> tensor<2x8x16xi32>
// CHECK:         fuse.view %[[WORDS]] (d0, d1) -> (d0 floordiv 16, d1 floordiv 8, d0 mod 16)
// CHECK:         arith.constant dense<15> : tensor<i32>
// CHECK:         arith.constant dense<8.000000e+00> : tensor<f32>
// CHECK:         %[[SCALES:.+]] = fuse.kernel "pack_1"({{.*}} -> tensor<2x2x16xf16>
// CHECK:         fuse.view %[[SCALES]] (d0, d1) -> (d0 floordiv 16, d1 floordiv 32, d0 mod 16)
// CHECK:         fuse.contract {{.*}} {fuse.keep_packed = array<i64: 1>}
// FUSED-LABEL: func.func @nibbles_stay_nibbles
// FUSED-COUNT-2: fuse.kernel "pack_
// FUSED-NOT:     fuse.kernel
// FUSED:         fuse.kernel "matmul_2"{{.*}}cpu_packed_matmul<micro = "f32", lanes = 8, tile_vectors = 2, tile_rows = 1,
// FUSED-SAME:      keep = true, when = <m le 1024>>, #fuse.schedule.cpu_matmul
// FUSED-NOT:     fuse.kernel
func.func @nibbles_stay_nibbles(%x: !x) -> !y {
  %bytes = fuse.parameter "bytes" : tensor<20x32xi8>
  %narrow = fuse.parameter "scales" : tensor<20x2xf16>
  %scales = arith.extf %narrow : tensor<20x2xf16> to tensor<20x2xf32>
  %levels = fuse.composite "unpack"(%bytes) {bits = 4} : (tensor<20x32xi8>) -> !levels
  %w = fuse.composite "dequantize"(%levels, %scales) {axis = 1, block_size = 32}
      : (!levels, tensor<20x2xf32>) -> !w
  %y = fuse.contract "mk,nk->mn" %x, %w : !x, !w -> !y
  return %y : !y
}

// CHECK-LABEL: func.func @two_matmuls_share_the_levels
// CHECK:         fuse.kernel "pack_0"({{.*}} -> tensor<2x16x16xi32>
// CHECK-NOT:     fuse.kernel
// CHECK:         fuse.contract {{.*}} {fuse.keep_packed = array<i64: 1>}
// CHECK-NOT:     fuse.kernel
// CHECK:         fuse.contract {{.*}} {fuse.keep_packed = array<i64: 0, 1>}
// FUSED-LABEL: func.func @two_matmuls_share_the_levels
// FUSED-DAG:     cpu_packed_matmul<micro = "f32"
// FUSED-DAG:     cpu_packed_matmul<micro = "bytes"
func.func @two_matmuls_share_the_levels(%x: !x) -> (!y, !y) {
  %levels = fuse.parameter "levels" : !levels
  %w = arith.sitofp %levels : !levels to !w
  %y = fuse.contract "mk,nk->mn" %x, %w : !x, !w -> !y
  %q, %s = fuse.composite "quantize_blocks"(%x) {block_size = 32}
      : (!x) -> (tensor<?x64xi8, #fuse.sizes<m>>, tensor<?x2xf32, #fuse.sizes<m>>)
  %a = fuse.composite "dequantize"(%q, %s) {axis = 1, block_size = 32}
      : (tensor<?x64xi8, #fuse.sizes<m>>, tensor<?x2xf32, #fuse.sizes<m>>) -> !x
  %z = fuse.contract "mk,nk->mn" %a, %w : !x, !w -> !y
  return %y, %z : !y, !y
}

// CHECK-LABEL: func.func @a_scale_for_each_depth_is_applied_at_load
// CHECK-NOT:     fuse.keep_packed
func.func @a_scale_for_each_depth_is_applied_at_load(%x: !x) -> !y {
  %levels = fuse.parameter "levels" : !levels
  %scales = fuse.parameter "scales" : tensor<64xf32>
  %w = fuse.composite "dequantize"(%levels, %scales) {axis = 1} : (!levels, tensor<64xf32>) -> !w
  %y = fuse.contract "mk,nk->mn" %x, %w : !x, !w -> !y
  return %y : !y
}

// CHECK-LABEL: func.func @wide_levels_are_converted_at_load
// CHECK-NOT:     fuse.keep_packed
func.func @wide_levels_are_converted_at_load(%x: !x) -> !y {
  %levels = fuse.parameter "levels" : tensor<20x64xi16>
  %w = arith.sitofp %levels : tensor<20x64xi16> to !w
  %y = fuse.contract "mk,nk->mn" %x, %w : !x, !w -> !y
  return %y : !y
}
