// Several variants, of which those that split a row have several phases.
!m = tensor<?x?xi8, #fuse.sizes<m, n>>
!f = tensor<?x?xf32, #fuse.sizes<m, n>>
!r = tensor<?xf32, #fuse.sizes<m>>

func.func @main(%x: !m {fuse.name = "x"}) -> (!r {fuse.name = "sums"}) {
  %wide = arith.sitofp %x : !m to !f
  %squares = arith.mulf %wide, %wide : !f
  %sums = fuse.reduce sum %squares [1] : !f -> !r
  return %sums : !r
}
