// schedule: across_rows.*split
!a = tensor<2x1000xf32>
!b = tensor<1000x300xf32>
!c = tensor<2x300xf32>
func.func @main(%a: !a, %b: !b, %c: !c) -> !c {
  %product = fuse.contract "mk,kn->mn" %a, %b : !a, !b -> !c
  %y = arith.addf %product, %c : !c
  return %y : !c
}
