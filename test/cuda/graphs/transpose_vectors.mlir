// schedule: 4 lanes, tile 0x64
!t = tensor<132x200xf32>
func.func @main(%x: !t, %y: tensor<200x132xf32>) -> !t {
  %turned = fuse.view %y (i, j) -> (j, i) : tensor<200x132xf32> -> !t
  %sum = arith.addf %x, %turned : !t
  return %sum : !t
}
