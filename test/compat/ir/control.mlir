!x = tensor<?xf32, #fuse.sizes<n>>
!kept = tensor<?xf32, #fuse.sizes<k>>
!s = tensor<f32>
func.func @main(%x: !x, %count: tensor<i64>) -> !kept
    attributes {fuse.symbols = #fuse.symbols<k below n + 1>} {
  fuse.read_sizes ["k"] = %count : tensor<i64>
  %zero = arith.constant dense<0.0> : !s
  %last, %all = fuse.loop "t" to k (%zero : !s) -> !s, !kept {
  ^bb0(%sum: !s):
    %term = fuse.view %x () -> (t) : !x -> !s
    %adds = arith.cmpf ogt, %term, %zero : !s
    %next = fuse.if %adds -> !s {
      %more = arith.addf %sum, %term : !s
      fuse.yield %more : !s
    } else {
      fuse.yield %sum : !s
    }
    fuse.yield %next, %next : !s, !s
  }
  return %all : !kept
}
