// schedule: tiled
!a = tensor<20x36xi32>
!b = tensor<36x24xi32>
!c = tensor<20x24xi32>
func.func @main(%a: !a, %b: !b, %c: !c) -> !c {
  %product = fuse.contract "mk,kn->mn" %a, %b : !a, !b -> !c
  %y = arith.addi %product, %c : !c
  return %y : !c
}
