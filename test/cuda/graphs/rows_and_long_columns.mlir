// schedule: along_row.*shared
!t = tensor<40x9000xf32>
func.func @main(%x: !t) -> (!t, tensor<9000xf32>) {
  %y = fuse.composite "softmax"(%x) {axes = array<i64: 1>} : (!t) -> !t
  %columns = fuse.reduce sum %y [0] : !t -> tensor<9000xf32>
  return %y, %columns : !t, tensor<9000xf32>
}
