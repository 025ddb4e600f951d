// schedule: along_row.*split
!t = tensor<2x70001xf32>
func.func @main(%x: !t) -> !t {
  %y = fuse.composite "softmax"(%x) {axes = array<i64: 1>} : (!t) -> !t
  return %y : !t
}
