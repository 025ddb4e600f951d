// Two chains with launches around them, and bounds on a size.
!t = tensor<?x8xf32, #fuse.sizes<n>>
!s = tensor<?x?xf32, #fuse.sizes<n, n>>

func.func @main(%x: !t {fuse.name = "x"}) -> tensor<8xf32>
    attributes {fuse.symbols = #fuse.symbols<n from 100 to 1000>} {
  %q = fuse.composite "softmax"(%x) {axes = array<i64: 0>} : (!t) -> !t
  %s1 = fuse.contract "mk,nk->mn" %q, %x : !t, !t -> !s
  %w1 = fuse.composite "softmax"(%s1) {axes = array<i64: 1>} : (!s) -> !s
  %y1 = fuse.contract "mn,nk->mk" %w1, %x : !s, !t -> !t
  %s2 = fuse.contract "mk,nk->mn" %x, %y1 : !t, !t -> !s
  %w2 = fuse.composite "softmax"(%s2) {axes = array<i64: 1>} : (!s) -> !s
  %y2 = fuse.contract "mn,nk->mk" %w2, %x : !s, !t -> !t
  %sums = fuse.reduce sum %y2 [0] : !t -> tensor<8xf32>
  return %sums : tensor<8xf32>
}
