// The ops that the other two lack.
!x = tensor<?xf32, #fuse.sizes<n>>
!i = tensor<?xi64, #fuse.sizes<n>>
!y = tensor<?xf32, #fuse.sizes<2 * n>>

func.func @main(%x: !x {fuse.name = "x"}) -> !y {
  fuse.require n le 512, "too long"
  %back = fuse.iota (i) -> (-1 - i) : !i
  %flipped = fuse.gather wrap %x[%back] : !x[!i] -> !x
  %totals = fuse.scan sum %flipped [0] : !x
  %added = fuse.scatter wrap sum %x[%back], %totals : !x[!i], !x
  %y = fuse.concat 0 %totals, %added : !x, !x -> !y
  return %y : !y
}
