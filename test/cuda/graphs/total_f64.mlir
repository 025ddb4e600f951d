// schedule: along_row.*split
func.func @main(%x: tensor<100001xf64>) -> tensor<f64> {
  %y = fuse.reduce min %x [0] : tensor<100001xf64> -> tensor<f64>
  return %y : tensor<f64>
}
