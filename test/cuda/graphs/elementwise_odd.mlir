// schedule: across_rows, axis 0, . x 1 lanes
!t = tensor<5003xf32>
func.func @main(%x: !t, %y: !t) -> !t {
  %product = arith.mulf %x, %y : !t
  %sum = arith.addf %product, %x : !t
  %quotient = arith.divf %sum, %y : !t
  %result = math.sin %quotient : !t
  return %result : !t
}
