// schedule: along_row.*split
func.func @main(%x: tensor<300x1000xf32>) -> tensor<f32> {
  %y = fuse.reduce sum %x [0, 1] : tensor<300x1000xf32> -> tensor<f32>
  return %y : tensor<f32>
}
