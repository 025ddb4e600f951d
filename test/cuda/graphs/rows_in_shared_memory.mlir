// schedule: along_row.*shared
!t = tensor<3x15000xf32>
func.func @main(%x: !t) -> !t {
  %y = fuse.composite "softmax"(%x) {axes = array<i64: 1>} : (!t) -> !t
  return %y : !t
}
