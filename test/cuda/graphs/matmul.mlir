// schedule: tiled.* 4 lanes, tile 64x64x16
!a = tensor<100x52xf32>
!b = tensor<52x132xf32>
!c = tensor<100x132xf32>
func.func @main(%a: !a, %b: !b, %c: !c) -> !c {
  %product = fuse.contract "mk,kn->mn" %a, %b : !a, !b -> !c
  %y = arith.addf %product, %c : !c
  return %y : !c
}
