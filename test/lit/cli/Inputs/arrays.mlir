// Running this makes the .npy files that other tests read.
func.func @main() -> (tensor<2x3xf32>, tensor<2x3xf64>, tensor<3xf32>, tensor<1x3xf32>) {
  %0 = arith.constant dense<[[0.1, 2.0, -3.0], [4.0, 1.0e20, 0.5]]> : tensor<2x3xf32>
  %1 = arith.constant dense<1.0e300> : tensor<2x3xf64>
  %2 = arith.constant dense<1.0> : tensor<3xf32>
  %3 = arith.constant dense<1.0> : tensor<1x3xf32>
  return %0, %1, %2, %3 : tensor<2x3xf32>, tensor<2x3xf64>, tensor<3xf32>, tensor<1x3xf32>
}
