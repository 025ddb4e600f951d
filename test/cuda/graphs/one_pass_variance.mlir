// schedule: across_rows.*split
!t = tensor<1501x24xf32>
func.func @main(%x: !t) -> tensor<24xf32> {
  %y = fuse.composite "variance"(%x) {axes = array<i64: 0>} : (!t) -> tensor<24xf32>
  return %y : tensor<24xf32>
}
