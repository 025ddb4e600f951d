// Two dense layers with a residual. The bias, the GELU and the residual run in the epilogues of the
// two matmuls. Each bare `?` is worked out from the ops, so the batch may have any size.
//
//   fusec bench examples/mlp.mlir --dim s0=1024

func.func @mlp(%x: tensor<?x384xf32> {fuse.name = "x"},
               %up: tensor<384x1536xf32> {fuse.name = "up"},
               %bias: tensor<1536xf32> {fuse.name = "bias"},
               %down: tensor<1536x384xf32> {fuse.name = "down"}) -> tensor<?x384xf32> {
  %wide = fuse.contract "mk,kn->mn" %x, %up
      : tensor<?x384xf32>, tensor<384x1536xf32> -> tensor<?x1536xf32>
  %biases = fuse.view %bias (m, n) -> (n) : tensor<1536xf32> -> tensor<?x1536xf32>
  %shifted = arith.addf %wide, %biases : tensor<?x1536xf32>
  %active = fuse.composite "gelu"(%shifted) : (tensor<?x1536xf32>) -> tensor<?x1536xf32>
  %narrow = fuse.contract "mk,kn->mn" %active, %down
      : tensor<?x1536xf32>, tensor<1536x384xf32> -> tensor<?x384xf32>
  %y = arith.addf %narrow, %x : tensor<?x384xf32>
  return %y : tensor<?x384xf32>
}
