// Attention weights: scores are scaled, a causal mask made from indices hides the future, and each
// row is normalised. The composite expands into primitive ops, and all of it is one kernel.
//
//   fusec explain examples/masked_softmax.mlir
//   fusec bench examples/masked_softmax.mlir --dim heads=48 --dim tokens=512

!scores = tensor<?x?x?xf32, #fuse.sizes<heads, tokens, tokens>>
!indices = tensor<?x?x?xi64, #fuse.sizes<heads, tokens, tokens>>
!mask = tensor<?x?x?xi1, #fuse.sizes<heads, tokens, tokens>>

func.func @masked_softmax(%scores: !scores {fuse.name = "scores"}) -> (!scores {fuse.name = "weights"}) {
  %scale = arith.constant dense<0.125> : tensor<f32>
  %scales = fuse.view %scale (h, i, j) -> () : tensor<f32> -> !scores
  %minus_infinity = arith.constant dense<0xFF800000> : tensor<f32>
  %hidden = fuse.view %minus_infinity (h, i, j) -> () : tensor<f32> -> !scores

  %query = fuse.iota (h, i, j) -> (i) : !indices
  %key = fuse.iota (h, i, j) -> (j) : !indices
  %visible = arith.cmpi sle, %key, %query : !indices
  %scaled = arith.mulf %scores, %scales : !scores
  %masked = arith.select %visible, %scaled, %hidden : !mask, !scores
  %weights = fuse.composite "softmax"(%masked) {axes = array<i64: 2>} : (!scores) -> !scores
  return %weights : !scores
}
