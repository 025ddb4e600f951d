!matrix = tensor<?x?xf32, #fuse.sizes<rows, columns>>

func.func @softmax(%x: !matrix {fuse.name = "x"}) -> (!matrix {fuse.name = "y"}) {
  %y = fuse.composite "softmax"(%x) {axes = array<i64: 1>} : (!matrix) -> !matrix
  return %y : !matrix
}
