// schedule: tiled
!x = tensor<2x8x13x11xf32>
!w = tensor<24x8x3x3xf32>
!y = tensor<2x24x7x6xf32>
func.func @main(%x: !x, %w: !w, %b: tensor<24xf32>) -> !y {
  %y = fuse.composite "conv"(%x, %w, %b)
      {strides = array<i64: 2, 2>, before = #fuse.sizes<1, 1>, after = #fuse.sizes<1, 1>}
      : (!x, !w, tensor<24xf32>) -> !y
  return %y : !y
}
