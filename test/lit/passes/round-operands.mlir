// RUN: fusec-opt %s -fuse-round-operands | FileCheck %s

!m = tensor<8x8xf32>

// CHECK-LABEL: func.func @both_operands
// CHECK:         %[[A:.+]] = arith.truncf %arg0 {{.*}}bf16>
// CHECK:         %[[X:.+]] = arith.extf %[[A]]
// CHECK:         %[[B:.+]] = arith.truncf %arg1 {{.*}}bf16>
// CHECK:         %[[W:.+]] = arith.extf %[[B]]
// CHECK:         fuse.contract "mk,kn->mn" %[[X]], %[[W]]
func.func @both_operands(%x: !m, %w: !m) -> !m {
  %y = fuse.contract "mk,kn->mn" %x, %w : !m, !m -> !m
  return %y : !m
}

// CHECK-LABEL: func.func @bf16_is_not_rounded_again
// CHECK:         arith.truncf %arg0
// CHECK-NOT:     arith.truncf
func.func @bf16_is_not_rounded_again(%x: !m, %narrow: tensor<8x8xbf16>) -> !m {
  %w = arith.extf %narrow : tensor<8x8xbf16> to !m
  %y = fuse.contract "mk,kn->mn" %x, %w : !m, !m -> !m
  return %y : !m
}

// CHECK-LABEL: func.func @a_table_of_positions
// CHECK-NOT:     bf16
func.func @a_table_of_positions(%x: !m) -> !m {
  %i = fuse.iota (k, n) -> (k * n) : tensor<8x8xi64>
  %angles = arith.sitofp %i : tensor<8x8xi64> to !m
  %w = math.cos %angles : !m
  %y = fuse.contract "mk,kn->mn" %x, %w : !m, !m -> !m
  return %y : !m
}

// CHECK-LABEL: func.func @quantised_weights
// CHECK-NOT:     bf16
func.func @quantised_weights(%x: !m, %q: tensor<8x8xi8>, %scales: tensor<8xf32>) -> (!m, !m) {
  %w = fuse.composite "dequantize"(%q, %scales) {axis = 1} : (tensor<8x8xi8>, tensor<8xf32>) -> !m
  %y = fuse.contract "mk,kn->mn" %x, %w : !m, !m -> !m
  %levels = arith.sitofp %q : tensor<8x8xi8> to !m
  %s = fuse.view %scales (k, n) -> (n) : tensor<8xf32> -> !m
  %by_hand = arith.mulf %levels, %s : !m
  %z = fuse.contract "mk,kn->mn" %x, %by_hand : !m, !m -> !m
  return %y, %z : !m, !m
}

// CHECK-LABEL: func.func @masked_data_is_data
// CHECK-COUNT-2: arith.truncf
func.func @masked_data_is_data(%x: !m, %mask: tensor<8x8xi1>) -> !m {
  %ones = arith.uitofp %mask : tensor<8x8xi1> to !m
  %masked = arith.mulf %x, %ones : !m
  %y = fuse.contract "mk,kn->mn" %masked, %x : !m, !m -> !m
  return %y : !m
}

// CHECK-LABEL: func.func @filters_over_one_channel
// CHECK-NOT:     bf16
func.func @filters_over_one_channel(%x: tensor<1x1x99xf32>, %w: tensor<32x1x16xf32>) -> tensor<1x32x84xf32> {
  %y = fuse.composite "conv"(%x, %w) {before = #fuse.sizes<0>, after = #fuse.sizes<0>}
      : (tensor<1x1x99xf32>, tensor<32x1x16xf32>) -> tensor<1x32x84xf32>
  return %y : tensor<1x32x84xf32>
}

// CHECK-LABEL: func.func @other_types
// CHECK-NOT:     bf16
func.func @other_types(%x: tensor<8x8xf64>) -> tensor<8x8xf64> {
  %y = fuse.contract "mk,kn->mn" %x, %x : tensor<8x8xf64>, tensor<8x8xf64> -> tensor<8x8xf64>
  return %y : tensor<8x8xf64>
}
