// schedule: along_row.*keep
!t = tensor<150x260xf32>
func.func @main(%x: !t) -> (!t, tensor<260xf32>) {
  %y = fuse.composite "softmax"(%x) {axes = array<i64: 1>} : (!t) -> !t
  %columns = fuse.reduce sum %y [0] : !t -> tensor<260xf32>
  return %y, %columns : !t, tensor<260xf32>
}
