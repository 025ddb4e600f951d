// A launch group, an update in place, a copy, and strides of an input and of an output.
!m = tensor<?x?xf32, #fuse.sizes<m, n>>
!v = tensor<?xf64, #fuse.sizes<k>>
!w = tensor<?xi16, #fuse.sizes<k mod 4>>

func.func @main(%x: !m {fuse.name = "x", fuse.strides = #fuse.sizes<pitch, 1>},
                %state: !v {fuse.name = "state"}, %tail: !w {fuse.name = "tail"})
    -> (!m {fuse.strides = #fuse.sizes<1, m>}, !v {fuse.into = 1}, !w) {
  %y = arith.mulf %x, %x : !m
  %next = math.sqrt %state : !v
  return %y, %next, %tail : !m, !v, !w
}
