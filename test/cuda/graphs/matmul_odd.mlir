// schedule: tiled.* 1 lanes, tile 64x64x16
!a = tensor<37x65xbf16>
!b = tensor<70x37xbf16>
!c = tensor<65x70xbf16>
func.func @main(%a: !a, %b: !b, %c: !c) -> !c {
  %product = fuse.contract "km,nk->mn" %a, %b : !a, !b -> !c
  %y = arith.addf %product, %c : !c
  return %y : !c
}
