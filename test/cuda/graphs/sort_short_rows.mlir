// schedule: sort, runs of 32$
func.func @main(%x: tensor<50x19xf16>) -> tensor<50x4xi64> {
  %y = fuse.sort descending %x [1] : tensor<50x19xf16> -> tensor<50x4xi64>
  return %y : tensor<50x4xi64>
}
