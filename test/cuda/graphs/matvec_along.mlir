// schedule: along_row
!a = tensor<1x512xf32>
!b = tensor<300x512xf32>
!c = tensor<1x300xf32>
func.func @main(%a: !a, %b: !b, %c: !c) -> !c {
  %product = fuse.contract "mk,nk->mn" %a, %b : !a, !b -> !c
  %y = arith.addf %product, %c : !c
  return %y : !c
}
