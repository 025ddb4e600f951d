// schedule: tiled.*tile 16x64x16
!a = tensor<7x96xf64>
!b = tensor<130x96xf64>
!c = tensor<7x130xf64>
func.func @main(%a: !a, %b: !b, %c: !c) -> !c {
  %product = fuse.contract "mk,nk->mn" %a, %b : !a, !b -> !c
  %y = arith.addf %product, %c : !c
  return %y : !c
}
