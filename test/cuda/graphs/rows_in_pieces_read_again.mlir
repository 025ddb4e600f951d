// schedule: along_row.*split
!t = tensor<2x30001xf32>
!r = tensor<2xf32>
func.func @main(%x: !t) -> !t {
  %norm = fuse.composite "l2_norm"(%x) {axes = array<i64: 1>} : (!t) -> !r
  %norms = fuse.view %norm (i, j) -> (i) : !r -> !t
  %y = arith.divf %x, %norms : !t
  return %y : !t
}
