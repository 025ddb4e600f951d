// RUN: fusec-opt %s -fuse-narrow-operands | FileCheck %s

!m = tensor<8x8xf32>
!b = tensor<8x8xbf16>

// CHECK-LABEL: func.func @through_views_and_padding
// CHECK-NOT:     arith.extf
// CHECK:         %[[P:.+]] = fuse.concat 0 %arg0, {{.*}} -> tensor<9x8xbf16>
// CHECK:         %[[T:.+]] = fuse.view %arg1
// CHECK:         fuse.contract "mk,kn->mn" %[[P]], %[[T]] {{.*}} -> tensor<9x8xf32>
func.func @through_views_and_padding(%x: !b, %w: !b) -> tensor<9x8xf32> {
  %wide = arith.extf %x : !b to !m
  %zeros = arith.constant dense<0.0> : tensor<1x8xf32>
  %padded = fuse.concat 0 %wide, %zeros : !m, tensor<1x8xf32> -> tensor<9x8xf32>
  %v = arith.extf %w : !b to !m
  %t = fuse.view %v (i, j) -> (j, i) : !m -> !m
  %y = fuse.contract "mk,kn->mn" %padded, %t : tensor<9x8xf32>, !m -> tensor<9x8xf32>
  return %y : tensor<9x8xf32>
}

// CHECK-LABEL: func.func @padding_that_bf16_lacks
// CHECK:         fuse.contract {{.*}} : tensor<9x8xf32>, tensor<8x8xf32>
func.func @padding_that_bf16_lacks(%x: !b) -> tensor<9x8xf32> {
  %wide = arith.extf %x : !b to !m
  %fill = arith.constant dense<0.1> : tensor<1x8xf32>
  %padded = fuse.concat 0 %wide, %fill : !m, tensor<1x8xf32> -> tensor<9x8xf32>
  %y = fuse.contract "mk,kn->mn" %padded, %wide : tensor<9x8xf32>, !m -> tensor<9x8xf32>
  return %y : tensor<9x8xf32>
}

// CHECK-LABEL: func.func @one_operand_is_f32
// CHECK-NOT:     arith.truncf
// CHECK:         fuse.contract {{.*}} : tensor<8x8xf32>, tensor<8x8xf32>
func.func @one_operand_is_f32(%x: !m, %w: !b) -> !m {
  %v = arith.extf %w : !b to !m
  %y = fuse.contract "mk,kn->mn" %x, %v : !m, !m -> !m
  return %y : !m
}

// CHECK-LABEL: func.func @slices_share_one_rounding
// CHECK:         %[[E:.+]] = math.exp
// CHECK:         arith.truncf %[[E]]
// CHECK-NOT:     arith.truncf
func.func @slices_share_one_rounding(%x: tensor<8x16xf32>) -> !m {
  %e = math.exp %x : tensor<8x16xf32>
  %q = fuse.view %e (i, j) -> (i, j) : tensor<8x16xf32> -> !m
  %k = fuse.view %e (i, j) -> (i, j + 8) : tensor<8x16xf32> -> !m
  %a = arith.truncf %q : !m to !b
  %b = arith.truncf %k : !m to !b
  %y = fuse.contract "mk,nk->mn" %a, %b : !b, !b -> !m
  return %y : !m
}

// CHECK-LABEL: func.func @a_small_slice_is_rounded_alone
// CHECK:         arith.truncf {{.*}} to tensor<8x8xbf16>
func.func @a_small_slice_is_rounded_alone(%x: tensor<800x8xf32>, %w: !b) -> !m {
  %e = math.exp %x : tensor<800x8xf32>
  %first = fuse.view %e (i, j) -> (100 * i, j) : tensor<800x8xf32> -> !m
  %a = arith.truncf %first : !m to !b
  %y = fuse.contract "mk,kn->mn" %a, %w : !b, !b -> !m
  return %y : !m
}

// CHECK-LABEL: func.func @each_reader_widens
// CHECK-COUNT-2: arith.extf %arg0
func.func @each_reader_widens(%x: !b) -> (!m, !m, !m) {
  %wide = arith.extf %x : !b to !m
  %y = fuse.contract "mk,kn->mn" %wide, %wide : !m, !m -> !m
  %e = math.exp %wide : !m
  %t = math.tanh %wide : !m
  return %y, %e, %t : !m, !m, !m
}
