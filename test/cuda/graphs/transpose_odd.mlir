// schedule: 1 lanes, tile 0x32
!t = tensor<67x101xf16>
func.func @main(%x: !t, %y: tensor<101x67xf16>) -> !t {
  %turned = fuse.view %y (i, j) -> (j, i) : tensor<101x67xf16> -> !t
  %sum = arith.addf %x, %turned : !t
  return %sum : !t
}
