// Every step of control flow: a read of sizes, a loop with a limit, a condition, state that grows
// and a stack, and a branch whose sides differ in size. It has a guard in a block, and both seeds.
!i = tensor<i64>
!n = tensor<?xi64, #fuse.sizes<n>>
!g = tensor<?xi64, #fuse.sizes<g>>
!h = tensor<?xi64, #fuse.sizes<h>>
!s = tensor<?xi64, #fuse.sizes<s>>
!m = tensor<?xi64, #fuse.sizes<m>>
!longer = tensor<?xi64, #fuse.sizes<g + 1>>
func.func @main(%start: !i {fuse.name = "start"}, %most: !i {fuse.name = "most"},
                %past: !n {fuse.name = "past"}) -> (!h, !m, !i)
    attributes {fuse.symbols = #fuse.symbols<k from 0 to 100>} {
  %zero = arith.constant dense<0> : !i
  %two = arith.constant dense<2> : !i
  fuse.read_sizes ["k"] = %most : !i loc("most")
  %go = arith.cmpi ne, %start, %zero : !i
  %last, %grown, %all = fuse.loop "t" to k while %go (%start, %past : !i, !n)
      binds ["g", "h", "s"] -> !i, !h, !s {
  ^bb0(%number: !i, %list: !g):
    %half = arith.floordivsi %number, %two : !i
    %one = fuse.view %half (i) -> () : !i -> tensor<1xi64>
    %twice = arith.addi %list, %list : !g
    %next = fuse.concat 0 %twice, %one : !g, tensor<1xi64> -> !longer
    %more = arith.cmpi ne, %half, %zero : !i
    fuse.yield %more, %half, %next, %number : tensor<i1>, !i, !longer, !i
  }
  %ended = arith.cmpi eq, %last, %zero : !i
  %chosen = fuse.if %ended binds ["m"] -> !m {
    fuse.yield %all : !s
  } else {
    fuse.require 2 le n, "a loop that is cut short needs two numbers"
    fuse.yield %past : !n
  }
  // The result does not depend on the seed: no number is below its own half and above it.
  %seed = fuse.seed : !i
  %calls = fuse.seed {count} : !i
  %halved = arith.floordivsi %seed, %two : !i
  %below = arith.cmpi slt, %seed, %halved : !i
  %above = arith.cmpi sgt, %seed, %halved : !i
  %never = arith.andi %below, %above : tensor<i1>
  %number = arith.select %never, %seed, %calls : tensor<i1>, !i
  return %grown, %chosen, %number : !h, !m, !i
}
