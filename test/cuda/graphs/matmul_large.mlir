// schedule: tiled.*tile 128x128x8
!a = tensor<8x516x12xf32>
!b = tensor<8x520x12xf32>
!c = tensor<8x516x520xf32>
func.func @main(%a: !a, %b: !b, %c: !c) -> !c {
  %product = fuse.contract "bmk,bnk->bmn" %a, %b : !a, !b -> !c
  %y = arith.addf %product, %c : !c
  return %y : !c
}
