// schedule: wide
func.func @main(%x: tensor<1000xf32>) -> tensor<3000xf32> {
  %y = fuse.view %x (i) -> (((i * 3000000019) floordiv 7) mod 1000) : tensor<1000xf32> -> tensor<3000xf32>
  return %y : tensor<3000xf32>
}
