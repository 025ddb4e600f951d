// schedule: along_row.*split
!t = tensor<2x50008xbf16>
func.func @main(%x: !t) -> tensor<2xi64> {
  %y = fuse.composite "argmax"(%x) {axis = 1} : (!t) -> tensor<2xi64>
  return %y : tensor<2xi64>
}
