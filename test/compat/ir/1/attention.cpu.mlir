module {
  func.func @main(%arg0: tensor<?xf32, #fuse.sizes<n * 8>> {fuse.name = "x", fuse.shape = #fuse.sizes<n, 8>, fuse.strides = #fuse.sizes<1, n>}, %arg1: tensor<8x8xf32> {fuse.frozen, fuse.name = "w"}) -> tensor<?x8xf32, #fuse.sizes<n>> {
    %0 = fuse.kernel "pack_0"(%arg1) {variants = [#fuse.schedule.cpu_across_rows<axis = 1, lanes = 8, unroll = 2, task_rows = 16>]} : (tensor<8x8xf32>) -> tensor<1x8x16xf32> {
    ^bb0(%arg2: tensor<8x8xf32>):
      %cst = arith.constant dense<0.000000e+00> : tensor<f32>
      %3 = fuse.view %cst (d0, d1) -> () : tensor<f32> -> tensor<8x8xf32>
      %4 = fuse.concat 1 %arg2, %3 : tensor<8x8xf32>, tensor<8x8xf32> -> tensor<8x16xf32>
      %5 = fuse.view %4 (d0, d1, d2) -> (d1, d0 * 16 + d2) : tensor<8x16xf32> -> tensor<1x8x16xf32>
      fuse.yield %5 : tensor<1x8x16xf32>
    }
    %1 = fuse.kernel "matmul_1"(%arg0, %0) {boundaries = ["", "it uses weights alone, so it runs once, at load time"], reasons = [#fuse.reason<unknown>, #fuse.reason<runs_once>], variants = [#fuse.schedule.cpu_matmul<micro = "f32", lanes = 8, tile_vectors = 2, tile_rows = 1, block_rows = 192, block_columns = 64, block_depth = 384, when = <n le 1>>, #fuse.schedule.cpu_matmul<micro = "f32", lanes = 8, tile_vectors = 2, tile_rows = 6, block_rows = 192, block_columns = 64, block_depth = 384, when = <n le 192>>, #fuse.schedule.cpu_matmul<micro = "f32", lanes = 8, tile_vectors = 2, tile_rows = 6, block_rows = 192, block_columns = 192, block_depth = 384>]} : (tensor<?xf32, #fuse.sizes<n * 8>>, tensor<1x8x16xf32>) -> tensor<?x8xf32, #fuse.sizes<n>> {
    ^bb0(%arg2: tensor<?xf32, #fuse.sizes<n * 8>>, %arg3: tensor<1x8x16xf32>):
      %3 = fuse.view %arg2 (d0, d1) -> (d1 * n + d0) : tensor<?xf32, #fuse.sizes<n * 8>> -> tensor<?x8xf32, #fuse.sizes<n>>
      %4 = fuse.view %arg3 (d0, d1) -> (d1 floordiv 16, d0, d1 mod 16) : tensor<1x8x16xf32> -> tensor<8x8xf32>
      %5 = fuse.contract "mk,kn->mn" %3, %4 : tensor<?x8xf32, #fuse.sizes<n>>, tensor<8x8xf32> -> tensor<?x8xf32, #fuse.sizes<n>>
      fuse.yield %5 : tensor<?x8xf32, #fuse.sizes<n>>
    }
    %2 = fuse.chain(%1) : (tensor<?x8xf32, #fuse.sizes<n>>) -> tensor<?x8xf32, #fuse.sizes<n>> {
    ^bb0(%arg2: tensor<?x8xf32, #fuse.sizes<n>>):
      %3 = fuse.kernel "matmul_2"(%arg2) {boundaries = ["a kernel holds at most one matmul"], reasons = [#fuse.reason<second_matmul>], variants = [#fuse.schedule.cpu_matmul<micro = "f32", lanes = 8, tile_vectors = 2, tile_rows = 1, block_rows = 96, block_columns = 64, block_depth = 384, when = <n le 1>>, #fuse.schedule.cpu_matmul<micro = "f32", lanes = 8, tile_vectors = 2, tile_rows = 6, block_rows = 96, block_columns = 192, block_depth = 384>]} : (tensor<?x8xf32, #fuse.sizes<n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>> {
      ^bb0(%arg3: tensor<?x8xf32, #fuse.sizes<n>>):
        %6 = fuse.contract "mk,nk->mn" %arg3, %arg3 : tensor<?x8xf32, #fuse.sizes<n>>, tensor<?x8xf32, #fuse.sizes<n>> -> tensor<?x?xf32, #fuse.sizes<n, n>>
        fuse.yield %6 : tensor<?x?xf32, #fuse.sizes<n, n>>
      }
      %4 = fuse.kernel "reduce_3"(%3) {boundaries = ["a matmul works in tiles, and a reduction needs whole rows"], reasons = [#fuse.reason<matmul_with_reduction>], variants = [#fuse.schedule.cpu_short_rows<axis = 0, lanes = 8, task_rows = 512, when = <0 le min(n - 8, -n + 24)>>, #fuse.schedule.cpu_across_rows<axis = 0, lanes = 8, unroll = 1, task_rows = 32, when = <0 le min(n - 8, -n + 4)>>, #fuse.schedule.cpu_along_row<axis = 1, lanes = 8, unroll = 4, split = true, when = <0 le min(n - 65537, -n + 31)>>, #fuse.schedule.cpu_along_row<axis = 1, lanes = 8, unroll = 4, keep = true, when = <n le 65536>>, #fuse.schedule.cpu_along_row<axis = 1, lanes = 8, unroll = 4>]} : (tensor<?x?xf32, #fuse.sizes<n, n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>> {
      ^bb0(%arg3: tensor<?x?xf32, #fuse.sizes<n, n>>):
        %6 = fuse.reduce  max %arg3 [1] : tensor<?x?xf32, #fuse.sizes<n, n>> -> tensor<?xf32, #fuse.sizes<n>>
        %7 = fuse.view %6 (d0, d1) -> (d0) : tensor<?xf32, #fuse.sizes<n>> -> tensor<?x?xf32, #fuse.sizes<n, n>>
        %8 = arith.subf %arg3, %7 : tensor<?x?xf32, #fuse.sizes<n, n>>
        %9 = math.exp %8 : tensor<?x?xf32, #fuse.sizes<n, n>>
        %10 = fuse.reduce  sum %9 [1] : tensor<?x?xf32, #fuse.sizes<n, n>> -> tensor<?xf32, #fuse.sizes<n>>
        %cst = arith.constant dense<1.000000e+00> : tensor<f32>
        %11 = fuse.view %cst (d0) -> () : tensor<f32> -> tensor<?xf32, #fuse.sizes<n>>
        %12 = arith.divf %11, %10 : tensor<?xf32, #fuse.sizes<n>>
        %13 = fuse.view %12 (d0, d1) -> (d0) : tensor<?xf32, #fuse.sizes<n>> -> tensor<?x?xf32, #fuse.sizes<n, n>>
        %14 = arith.mulf %9, %13 : tensor<?x?xf32, #fuse.sizes<n, n>>
        fuse.yield %14 : tensor<?x?xf32, #fuse.sizes<n, n>>
      }
      %5 = fuse.kernel "matmul_4"(%4, %arg2) {boundaries = ["a matmul works in tiles, and a reduction needs whole rows", "../attention.mlir:9:8 must run between the two"], reasons = [#fuse.reason<matmul_with_reduction>, #fuse.reason<op_between>], variants = [#fuse.schedule.cpu_matmul<micro = "f32", lanes = 8, tile_vectors = 2, tile_rows = 1, block_rows = 96, block_columns = 64, block_depth = 384, when = <n le 1>>, #fuse.schedule.cpu_matmul<micro = "f32", lanes = 8, tile_vectors = 2, tile_rows = 6, block_rows = 96, block_columns = 192, block_depth = 384>]} : (tensor<?x?xf32, #fuse.sizes<n, n>>, tensor<?x8xf32, #fuse.sizes<n>>) -> tensor<?x8xf32, #fuse.sizes<n>> {
      ^bb0(%arg3: tensor<?x?xf32, #fuse.sizes<n, n>>, %arg4: tensor<?x8xf32, #fuse.sizes<n>>):
        %6 = fuse.contract "mn,nk->mk" %arg3, %arg4 : tensor<?x?xf32, #fuse.sizes<n, n>>, tensor<?x8xf32, #fuse.sizes<n>> -> tensor<?x8xf32, #fuse.sizes<n>>
        fuse.yield %6 : tensor<?x8xf32, #fuse.sizes<n>>
      }
      fuse.yield %5 : tensor<?x8xf32, #fuse.sizes<n>>
    }
    return %2 : tensor<?x8xf32, #fuse.sizes<n>>
  }
}
