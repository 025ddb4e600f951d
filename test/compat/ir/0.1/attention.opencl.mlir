module {
  func.func @main(%arg0: tensor<?xf32, #fuse.sizes<n * 8>> {fuse.name = "x", fuse.shape = #fuse.sizes<n, 8>, fuse.strides = #fuse.sizes<1, n>}, %arg1: tensor<8x8xf32> {fuse.frozen, fuse.name = "w"}) -> tensor<?x8xf32, #fuse.sizes<n>> {
    %0 = fuse.kernel "matmul_0"(%arg0, %arg1) {variants = [#fuse.schedule<across_rows, axis = 2, lanes = 1, unroll = 1, group = 1, wide = true>]} : (tensor<?xf32, #fuse.sizes<n * 8>>, tensor<8x8xf32>) -> tensor<?x8xf32, #fuse.sizes<n>> {
    ^bb0(%arg2: tensor<?xf32, #fuse.sizes<n * 8>>, %arg3: tensor<8x8xf32>):
      %4 = fuse.view %arg2 (d0, d1) -> (d1 * n + d0) : tensor<?xf32, #fuse.sizes<n * 8>> -> tensor<?x8xf32, #fuse.sizes<n>>
      %5 = fuse.contract "mk,kn->mn" %4, %arg3 : tensor<?x8xf32, #fuse.sizes<n>>, tensor<8x8xf32> -> tensor<?x8xf32, #fuse.sizes<n>>
      fuse.yield %5 : tensor<?x8xf32, #fuse.sizes<n>>
    }
    %1 = fuse.kernel "matmul_1"(%0) {boundaries = ["a kernel holds at most one matmul"], variants = [#fuse.schedule<across_rows, axis = 2, lanes = 1, unroll = 1, group = 1, wide = true>]} : (tensor<?x8xf32, #fuse.sizes<n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>> {
    ^bb0(%arg2: tensor<?x8xf32, #fuse.sizes<n>>):
      %4 = fuse.contract "mk,nk->mn" %arg2, %arg2 : tensor<?x8xf32, #fuse.sizes<n>>, tensor<?x8xf32, #fuse.sizes<n>> -> tensor<?x?xf32, #fuse.sizes<n, n>>
      fuse.yield %4 : tensor<?x?xf32, #fuse.sizes<n, n>>
    }
    %2 = fuse.kernel "reduce_2"(%1) {boundaries = ["a matmul works in tiles, and a reduction needs whole rows"], variants = [#fuse.schedule<across_rows, axis = 0, lanes = 1, unroll = 1, group = 1, wide = true, when = <n le 32>>, #fuse.schedule<along_row, axis = 1, lanes = 1, unroll = 1, group = 64, wide = true>]} : (tensor<?x?xf32, #fuse.sizes<n, n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>> {
    ^bb0(%arg2: tensor<?x?xf32, #fuse.sizes<n, n>>):
      %4 = fuse.reduce  max %arg2 [1] : tensor<?x?xf32, #fuse.sizes<n, n>> -> tensor<?xf32, #fuse.sizes<n>>
      %5 = fuse.view %4 (d0, d1) -> (d0) : tensor<?xf32, #fuse.sizes<n>> -> tensor<?x?xf32, #fuse.sizes<n, n>>
      %6 = arith.subf %arg2, %5 : tensor<?x?xf32, #fuse.sizes<n, n>>
      %7 = math.exp %6 : tensor<?x?xf32, #fuse.sizes<n, n>>
      %8 = fuse.reduce  sum %7 [1] : tensor<?x?xf32, #fuse.sizes<n, n>> -> tensor<?xf32, #fuse.sizes<n>>
      %cst = arith.constant dense<1.000000e+00> : tensor<f32>
      %9 = fuse.view %cst (d0) -> () : tensor<f32> -> tensor<?xf32, #fuse.sizes<n>>
      %10 = arith.divf %9, %8 : tensor<?xf32, #fuse.sizes<n>>
      %11 = fuse.view %10 (d0, d1) -> (d0) : tensor<?xf32, #fuse.sizes<n>> -> tensor<?x?xf32, #fuse.sizes<n, n>>
      %12 = arith.mulf %7, %11 : tensor<?x?xf32, #fuse.sizes<n, n>>
      fuse.yield %12 : tensor<?x?xf32, #fuse.sizes<n, n>>
    }
    %3 = fuse.kernel "matmul_3"(%2, %0) {boundaries = ["a matmul works in tiles, and a reduction needs whole rows", "../attention.mlir:9:8 must run between the two"], variants = [#fuse.schedule<across_rows, axis = 2, lanes = 1, unroll = 1, group = 1, wide = true>]} : (tensor<?x?xf32, #fuse.sizes<n, n>>, tensor<?x8xf32, #fuse.sizes<n>>) -> tensor<?x8xf32, #fuse.sizes<n>> {
    ^bb0(%arg2: tensor<?x?xf32, #fuse.sizes<n, n>>, %arg3: tensor<?x8xf32, #fuse.sizes<n>>):
      %4 = fuse.contract "mn,nk->mk" %arg2, %arg3 : tensor<?x?xf32, #fuse.sizes<n, n>>, tensor<?x8xf32, #fuse.sizes<n>> -> tensor<?x8xf32, #fuse.sizes<n>>
      fuse.yield %4 : tensor<?x8xf32, #fuse.sizes<n>>
    }
    return %3 : tensor<?x8xf32, #fuse.sizes<n>>
  }
}
