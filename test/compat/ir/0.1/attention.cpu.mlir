module {
  func.func @main(%arg0: tensor<?xf32, #fuse.sizes<n * 8>> {fuse.name = "x", fuse.shape = #fuse.sizes<n, 8>, fuse.strides = #fuse.sizes<1, n>}, %arg1: tensor<8x8xf32> {fuse.frozen, fuse.name = "w"}) -> tensor<?x8xf32, #fuse.sizes<n>> {
    %0 = fuse.kernel "pack_0"(%arg1) {variants = [#fuse.schedule<across_rows, axis = 1, lanes = 8, unroll = 2 tile[16]>]} : (tensor<8x8xf32>) -> tensor<1x8x16xf32> {
    ^bb0(%arg2: tensor<8x8xf32>):
      %cst = arith.constant dense<0.000000e+00> : tensor<f32>
      %5 = fuse.view %cst (d0, d1) -> () : tensor<f32> -> tensor<8x8xf32>
      %6 = fuse.concat 1 %arg2, %5 : tensor<8x8xf32>, tensor<8x8xf32> -> tensor<8x16xf32>
      %7 = fuse.view %6 (d0, d1, d2) -> (d1, d0 * 16 + d2) : tensor<8x16xf32> -> tensor<1x8x16xf32>
      fuse.yield %7 : tensor<1x8x16xf32>
    }
    %1 = fuse.kernel "matmul_1"(%arg0, %0) {boundaries = ["", "it uses weights alone, so it runs once, at load time"], variants = [#fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2, when = <n le 1> tile[1, 192, 64, 384]>, #fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2, when = <n le 192> tile[6, 192, 64, 384]>, #fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2 tile[6, 192, 192, 384]>]} : (tensor<?xf32, #fuse.sizes<n * 8>>, tensor<1x8x16xf32>) -> tensor<?x8xf32, #fuse.sizes<n>> {
    ^bb0(%arg2: tensor<?xf32, #fuse.sizes<n * 8>>, %arg3: tensor<1x8x16xf32>):
      %5 = fuse.view %arg2 (d0, d1) -> (d1 * n + d0) : tensor<?xf32, #fuse.sizes<n * 8>> -> tensor<?x8xf32, #fuse.sizes<n>>
      %6 = fuse.view %arg3 (d0, d1) -> (d1 floordiv 16, d0, d1 mod 16) : tensor<1x8x16xf32> -> tensor<8x8xf32>
      %7 = fuse.contract "mk,kn->mn" %5, %6 : tensor<?x8xf32, #fuse.sizes<n>>, tensor<8x8xf32> -> tensor<?x8xf32, #fuse.sizes<n>>
      fuse.yield %7 : tensor<?x8xf32, #fuse.sizes<n>>
    }
    %2 = fuse.kernel "matmul_2"(%1) {boundaries = ["a kernel holds at most one matmul"], feedsNext, variants = [#fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2, when = <n le 1> tile[1, 96, 64, 384]>, #fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2 tile[6, 96, 192, 384]>]} : (tensor<?x8xf32, #fuse.sizes<n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>> {
    ^bb0(%arg2: tensor<?x8xf32, #fuse.sizes<n>>):
      %5 = fuse.contract "mk,nk->mn" %arg2, %arg2 : tensor<?x8xf32, #fuse.sizes<n>>, tensor<?x8xf32, #fuse.sizes<n>> -> tensor<?x?xf32, #fuse.sizes<n, n>>
      fuse.yield %5 : tensor<?x?xf32, #fuse.sizes<n, n>>
    }
    %3 = fuse.kernel "reduce_3"(%2) {boundaries = ["a matmul works in tiles, and a reduction needs whole rows"], feedsNext, variants = [#fuse.schedule<across_rows, axis = 0, lanes = 8, unroll = 1, keep = true, when = <0 le min(n - 8, -n + 24)> tile[512, 1]>, #fuse.schedule<across_rows, axis = 0, lanes = 8, unroll = 1, when = <0 le min(n - 8, -n + 4)> tile[32]>, #fuse.schedule<along_row, axis = 1, lanes = 8, unroll = 4, split = true, when = <0 le min(n - 65537, -n + 31)>>, #fuse.schedule<along_row, axis = 1, lanes = 8, unroll = 4, keep = true, when = <n le 65536>>, #fuse.schedule<along_row, axis = 1, lanes = 8, unroll = 4>]} : (tensor<?x?xf32, #fuse.sizes<n, n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>> {
    ^bb0(%arg2: tensor<?x?xf32, #fuse.sizes<n, n>>):
      %5 = fuse.reduce  max %arg2 [1] : tensor<?x?xf32, #fuse.sizes<n, n>> -> tensor<?xf32, #fuse.sizes<n>>
      %6 = fuse.view %5 (d0, d1) -> (d0) : tensor<?xf32, #fuse.sizes<n>> -> tensor<?x?xf32, #fuse.sizes<n, n>>
      %7 = arith.subf %arg2, %6 : tensor<?x?xf32, #fuse.sizes<n, n>>
      %8 = math.exp %7 : tensor<?x?xf32, #fuse.sizes<n, n>>
      %9 = fuse.reduce  sum %8 [1] : tensor<?x?xf32, #fuse.sizes<n, n>> -> tensor<?xf32, #fuse.sizes<n>>
      %cst = arith.constant dense<1.000000e+00> : tensor<f32>
      %10 = fuse.view %cst (d0) -> () : tensor<f32> -> tensor<?xf32, #fuse.sizes<n>>
      %11 = arith.divf %10, %9 : tensor<?xf32, #fuse.sizes<n>>
      %12 = fuse.view %11 (d0, d1) -> (d0) : tensor<?xf32, #fuse.sizes<n>> -> tensor<?x?xf32, #fuse.sizes<n, n>>
      %13 = arith.mulf %8, %12 : tensor<?x?xf32, #fuse.sizes<n, n>>
      fuse.yield %13 : tensor<?x?xf32, #fuse.sizes<n, n>>
    }
    %4 = fuse.kernel "matmul_4"(%3, %1) {boundaries = ["a matmul works in tiles, and a reduction needs whole rows", "../attention.mlir:9:8 must run between the two"], variants = [#fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2, when = <n le 1> tile[1, 96, 64, 384]>, #fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2 tile[6, 96, 192, 384]>]} : (tensor<?x?xf32, #fuse.sizes<n, n>>, tensor<?x8xf32, #fuse.sizes<n>>) -> tensor<?x8xf32, #fuse.sizes<n>> {
    ^bb0(%arg2: tensor<?x?xf32, #fuse.sizes<n, n>>, %arg3: tensor<?x8xf32, #fuse.sizes<n>>):
      %5 = fuse.contract "mn,nk->mk" %arg2, %arg3 : tensor<?x?xf32, #fuse.sizes<n, n>>, tensor<?x8xf32, #fuse.sizes<n>> -> tensor<?x8xf32, #fuse.sizes<n>>
      fuse.yield %5 : tensor<?x8xf32, #fuse.sizes<n>>
    }
    return %4 : tensor<?x8xf32, #fuse.sizes<n>>
  }
}
