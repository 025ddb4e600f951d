// schedule: across_rows.* 8 threads a row, keep
!t = tensor<50x132xf32>
func.func @main(%x: !t) -> !t {
  %y = fuse.composite "softmax"(%x) {axes = array<i64: 0>} : (!t) -> !t
  return %y : !t
}
