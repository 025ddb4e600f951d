// schedule: along_row.* 4 threads a row, keep
!t = tensor<333x12xf32>
func.func @main(%x: !t) -> !t {
  %y = fuse.composite "softmax"(%x) {axes = array<i64: 1>} : (!t) -> !t
  return %y : !t
}
