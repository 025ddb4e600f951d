module {
  func.func @main(%arg0: tensor<?x?xf32, #fuse.sizes<n, m>> {fuse.name = "x"}) -> tensor<?x?xf32, #fuse.sizes<n - 3, m>> attributes {fuse.symbols = #fuse.symbols<n from 3, m>} {
    %0 = fuse.kernel "stencil_1"(%arg0) {boundaries = [""], variants = [#fuse.schedule<tiled, axis = 1, lanes = 8, unroll = 2 tile[32, 4096]>]} : (tensor<?x?xf32, #fuse.sizes<n, m>>) -> tensor<?x?xf32, #fuse.sizes<n - 3, m>> {
    ^bb0(%arg1: tensor<?x?xf32, #fuse.sizes<n, m>>):
      %1 = fuse.view %arg1 (d0, d1) -> (d0, d1) : tensor<?x?xf32, #fuse.sizes<n, m>> -> tensor<?x?xf32, #fuse.sizes<n - 1, m>>
      %2 = fuse.view %arg1 (d0, d1) -> (d0 + 1, d1) : tensor<?x?xf32, #fuse.sizes<n, m>> -> tensor<?x?xf32, #fuse.sizes<n - 1, m>>
      %3 = arith.mulf %1, %2 : tensor<?x?xf32, #fuse.sizes<n - 1, m>>
      %4 = math.cbrt %3 : tensor<?x?xf32, #fuse.sizes<n - 1, m>>
      %5 = fuse.view %4 (d0, d1) -> (d0, d1) : tensor<?x?xf32, #fuse.sizes<n - 1, m>> -> tensor<?x?xf32, #fuse.sizes<n - 3, m>>
      %6 = fuse.view %4 (d0, d1) -> (d0 + 1, d1) : tensor<?x?xf32, #fuse.sizes<n - 1, m>> -> tensor<?x?xf32, #fuse.sizes<n - 3, m>>
      %7 = fuse.view %4 (d0, d1) -> (d0 + 2, d1) : tensor<?x?xf32, #fuse.sizes<n - 1, m>> -> tensor<?x?xf32, #fuse.sizes<n - 3, m>>
      %8 = arith.mulf %5, %6 : tensor<?x?xf32, #fuse.sizes<n - 3, m>>
      %9 = arith.addf %8, %7 : tensor<?x?xf32, #fuse.sizes<n - 3, m>>
      fuse.yield %9 : tensor<?x?xf32, #fuse.sizes<n - 3, m>>
    }
    return %0 : tensor<?x?xf32, #fuse.sizes<n - 3, m>>
  }
}
