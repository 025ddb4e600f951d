// schedule: sort, runs of 2048, split
func.func @main(%x: tensor<2100xf64>) -> tensor<2100xi64> {
  %y = fuse.sort %x [0] : tensor<2100xf64> -> tensor<2100xi64>
  return %y : tensor<2100xi64>
}
