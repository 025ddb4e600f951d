// A softmax in TOSA, and a caller for mlir-runner. Its six ops become one loop nest.
func.func @softmax(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %top = tosa.reduce_max %x {axis = 1 : i32} : (tensor<?x4xf32>) -> tensor<?x1xf32>
  %shifted = tosa.sub %x, %top : (tensor<?x4xf32>, tensor<?x1xf32>) -> tensor<?x4xf32>
  %powers = tosa.exp %shifted : (tensor<?x4xf32>) -> tensor<?x4xf32>
  %total = tosa.reduce_sum %powers {axis = 1 : i32} : (tensor<?x4xf32>) -> tensor<?x1xf32>
  %inverse = tosa.reciprocal %total : (tensor<?x1xf32>) -> tensor<?x1xf32>
  %y = tosa.mul %powers, %inverse, %shift
      : (tensor<?x4xf32>, tensor<?x1xf32>, tensor<1xi8>) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

func.func @main() -> f32 {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %row = arith.constant dense<[[1.0, 2.0, 3.0, 4.0]]> : tensor<1x4xf32>
  %x = tensor.cast %row : tensor<1x4xf32> to tensor<?x4xf32>
  %y = call @softmax(%x) : (tensor<?x4xf32>) -> tensor<?x4xf32>
  %last = tensor.extract %y[%c0, %c3] : tensor<?x4xf32>
  return %last : f32
}
