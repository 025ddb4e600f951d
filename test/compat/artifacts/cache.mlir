// A tie, along an axis that is neither the first nor the last.
!past = tensor<2x?x3xf32, #fuse.sizes<p>>
!new = tensor<2x?x3xf32, #fuse.sizes<n>>
!present = tensor<2x?x3xf32, #fuse.sizes<p + n>>
func.func @main(%new: !new {fuse.name = "new"}, %past: !past {fuse.name = "past"})
    -> (!present {fuse.extends = 1}, tensor<2x3xf32>) {
  %present = fuse.concat 1 %past, %new : !past, !new -> !present
  %most = fuse.reduce max %present [1] : !present -> tensor<2x3xf32>
  return %present, %most : !present, tensor<2x3xf32>
}
