// Two stencils that become one kernel.
!x = tensor<?x?xf32, #fuse.sizes<n, m>>
!a = tensor<?x?xf32, #fuse.sizes<n - 1, m>>
!b = tensor<?x?xf32, #fuse.sizes<n - 3, m>>

func.func @main(%x: !x {fuse.name = "x"}) -> !b
    attributes {fuse.symbols = #fuse.symbols<n from 3, m>} {
  %a0 = fuse.view %x (i, j) -> (i, j) : !x -> !a
  %a1 = fuse.view %x (i, j) -> (i + 1, j) : !x -> !a
  %a2 = arith.mulf %a0, %a1 : !a
  %a = math.cbrt %a2 : !a
  %b0 = fuse.view %a (i, j) -> (i, j) : !a -> !b
  %b1 = fuse.view %a (i, j) -> (i + 1, j) : !a -> !b
  %b2 = fuse.view %a (i, j) -> (i + 2, j) : !a -> !b
  %b3 = arith.mulf %b0, %b1 : !b
  %b = arith.addf %b3, %b2 : !b
  return %b : !b
}
