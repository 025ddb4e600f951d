!rows = tensor<?x3xf32, #fuse.sizes<n>>
func.func @main(%x: !rows {fuse.name = "x"}, %y: !rows {fuse.name = "a=b/c"})
    -> (!rows {fuse.name = "sum"}, tensor<?xf32, #fuse.sizes<n>> {fuse.name = "largest"}) {
  fuse.require n le 100000, "there are too many rows"
  %sum = arith.addf %x, %y : !rows
  %largest = fuse.reduce max %sum [1] : !rows -> tensor<?xf32, #fuse.sizes<n>>
  return %sum, %largest : !rows, tensor<?xf32, #fuse.sizes<n>>
}
