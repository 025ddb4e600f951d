// schedule: across_rows.*shared
!t = tensor<301x67xf32>
func.func @main(%x: !t) -> !t {
  %y = fuse.composite "softmax"(%x) {axes = array<i64: 0>} : (!t) -> !t
  return %y : !t
}
