// RUN: fusec-opt %s -fuse-expand-composites -fuse-simplify -fuse-kernels -fuse-print-stages -o /dev/null | FileCheck %s

!t = tensor<?x?xf32, #fuse.sizes<m, n>>

// CHECK:      kernel "reduce_0"
// CHECK-NEXT:   reads  in0: f32[m, n]
// CHECK-NEXT:   writes out0: f32[m, n]
// CHECK-NEXT:   for each row d0 < m:
// CHECK-NEXT:     stage 0, for d1 < n:
// CHECK-NEXT:       %0 = load in0[d0 * n + d1] : f32
// CHECK-NEXT:       %1 = reduce max %0 : f32
// CHECK-NEXT:     stage 1, for d1 < n:
// CHECK-NEXT:       %0 = load in0[d0 * n + d1] : f32
// CHECK-NEXT:       %2 = arith.subf %0, %1 : f32
// CHECK-NEXT:       %3 = math.exp %2 : f32
// CHECK-NEXT:       %4 = reduce sum %3 : f32
// CHECK-NEXT:     %5 = arith.divf 1, %4 : f32
// CHECK-NEXT:     stage 2, for d1 < n:
// CHECK-NEXT:       %0 = load in0[d0 * n + d1] : f32
// CHECK-NEXT:       %2 = arith.subf %0, %1 : f32
// CHECK-NEXT:       %3 = math.exp %2 : f32
// CHECK-NEXT:       %6 = arith.mulf %3, %5 : f32
// CHECK-NEXT:       store %6 to out0[d0 * n + d1]
func.func @softmax(%x: !t) -> !t {
  %y = fuse.composite "softmax"(%x) {axes = array<i64: 1>} : (!t) -> !t
  return %y : !t
}

// CHECK:      for each point d0 < 64:
// CHECK-NEXT:   %0 = load in1[d0] : i64
// CHECK-NEXT:   d1 = check %0 < 10 : i64
// CHECK-NEXT:   %1 = load in0[d1] : f32
// CHECK-NEXT:   %2 = %1 after checking d1 : f32
// CHECK-NEXT:   store %2 to out0[d0]
func.func @look_up(%table: tensor<10xf32>, %ids: tensor<64xi64>) -> tensor<64xf32> {
  %y = fuse.gather %table[%ids] : tensor<10xf32>[tensor<64xi64>] -> tensor<64xf32>
  return %y : tensor<64xf32>
}

// CHECK:      for each row d0 < 1, d1 < 8, d2 < 32:
// CHECK-NEXT:   stage 0, for d3 < 16:
// CHECK-NEXT:     %0 = load in0[d1 * 16 + d3] : f16
// CHECK-NEXT:     %1 = load in1[d2 + d3 * 32] : f16
// CHECK-NEXT:     %2 = convert %0 : f32
// CHECK-NEXT:     %3 = convert %1 : f32
// CHECK-NEXT:     %4 = reduce sum of products %2, %3 : f32
// CHECK-NEXT:   %5 = convert %4 : f16
// CHECK-NEXT:   store %5 to out0[d1 * 32 + d2]
func.func @matmul(%a: tensor<8x16xf16>, %b: tensor<16x32xf16>) -> tensor<8x32xf16> {
  %y = fuse.contract "mk,kn->mn" %a, %b : tensor<8x16xf16>, tensor<16x32xf16> -> tensor<8x32xf16>
  return %y : tensor<8x32xf16>
}

// CHECK:      %1 = scan max %0 : f32
// CHECK-NEXT: store %1 to out0[d0 * n + d1]
func.func @scan(%x: !t) -> !t {
  %y = fuse.scan max %x [1] : !t
  return %y : !t
}

// CHECK: copy in0 to out0
// CHECK: accumulate sum %2 into out0[d1]
func.func @histogram(%start: tensor<10xf32>, %bins: tensor<999xi64>, %x: tensor<999xf32>) -> tensor<10xf32> {
  %y = fuse.scatter sum %start[%bins], %x : tensor<10xf32>[tensor<999xi64>], tensor<999xf32>
  return %y : tensor<10xf32>
}
