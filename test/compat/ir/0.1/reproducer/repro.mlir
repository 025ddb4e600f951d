// fusec verify repro.mlir --cpu x86-64-v4 --input arg0=arg0.npy
func.func @main(%arg0: tensor<5x8xf32>) -> tensor<5xf32> {
  %0 = math.tanh %arg0 : tensor<5x8xf32>
  %1 = fuse.reduce  sum %0 [1] : tensor<5x8xf32> -> tensor<5xf32>
  return %1 : tensor<5xf32>
}
