// A chain, a weight that is packed once, an argument with strides, and a symbolic size.
!t = tensor<?x8xf32, #fuse.sizes<n>>
!s = tensor<?x?xf32, #fuse.sizes<n, n>>

func.func @main(%x: !t {fuse.name = "x", fuse.strides = #fuse.sizes<1, n>},
                %w: tensor<8x8xf32> {fuse.name = "w", fuse.frozen}) -> !t {
  %q = fuse.contract "mk,kn->mn" %x, %w : !t, tensor<8x8xf32> -> !t
  %s = fuse.contract "mk,nk->mn" %q, %q : !t, !t -> !s
  %p = fuse.composite "softmax"(%s) {axes = array<i64: 1>} : (!s) -> !s
  %y = fuse.contract "mn,nk->mk" %p, %q : !s, !t -> !t
  return %y : !t
}
