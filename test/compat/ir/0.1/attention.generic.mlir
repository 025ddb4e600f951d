"builtin.module"() ({
  "func.func"() <{arg_attrs = [{fuse.name = "x", fuse.shape = #fuse.sizes<n, 8>, fuse.strides = #fuse.sizes<1, n>}, {fuse.frozen, fuse.name = "w"}], function_type = (tensor<?xf32, #fuse.sizes<n * 8>>, tensor<8x8xf32>) -> tensor<?x8xf32, #fuse.sizes<n>>, sym_name = "main"}> ({
  ^bb0(%arg0: tensor<?xf32, #fuse.sizes<n * 8>>, %arg1: tensor<8x8xf32>):
    %0 = "fuse.kernel"(%arg1) <{label = "pack_0", variants = [#fuse.schedule<across_rows, axis = 1, lanes = 8, unroll = 2 tile[16]>]}> ({
    ^bb0(%arg8: tensor<8x8xf32>):
      %20 = "arith.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
      %21 = "fuse.view"(%20) <{map = #fuse.map<(d0, d1) -> ()>}> : (tensor<f32>) -> tensor<8x8xf32>
      %22 = "fuse.concat"(%arg8, %21) <{axis = 1 : i64}> : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x16xf32>
      %23 = "fuse.view"(%22) <{map = #fuse.map<(d0, d1, d2) -> (d1, d0 * 16 + d2)>}> : (tensor<8x16xf32>) -> tensor<1x8x16xf32>
      "fuse.yield"(%23) : (tensor<1x8x16xf32>) -> ()
    }) : (tensor<8x8xf32>) -> tensor<1x8x16xf32>
    %1 = "fuse.kernel"(%arg0, %0) <{boundaries = ["", "it uses weights alone, so it runs once, at load time"], label = "matmul_1", variants = [#fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2, when = <n le 1> tile[1, 192, 64, 384]>, #fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2, when = <n le 192> tile[6, 192, 64, 384]>, #fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2 tile[6, 192, 192, 384]>]}> ({
    ^bb0(%arg6: tensor<?xf32, #fuse.sizes<n * 8>>, %arg7: tensor<1x8x16xf32>):
      %17 = "fuse.view"(%arg6) <{map = #fuse.map<(d0, d1) -> (d1 * n + d0)>}> : (tensor<?xf32, #fuse.sizes<n * 8>>) -> tensor<?x8xf32, #fuse.sizes<n>>
      %18 = "fuse.view"(%arg7) <{map = #fuse.map<(d0, d1) -> (d1 floordiv 16, d0, d1 mod 16)>}> : (tensor<1x8x16xf32>) -> tensor<8x8xf32>
      %19 = "fuse.contract"(%17, %18) <{equation = "mk,kn->mn"}> : (tensor<?x8xf32, #fuse.sizes<n>>, tensor<8x8xf32>) -> tensor<?x8xf32, #fuse.sizes<n>>
      "fuse.yield"(%19) : (tensor<?x8xf32, #fuse.sizes<n>>) -> ()
    }) : (tensor<?xf32, #fuse.sizes<n * 8>>, tensor<1x8x16xf32>) -> tensor<?x8xf32, #fuse.sizes<n>>
    %2 = "fuse.kernel"(%1) <{boundaries = ["a kernel holds at most one matmul"], feedsNext, label = "matmul_2", variants = [#fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2, when = <n le 1> tile[1, 96, 64, 384]>, #fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2 tile[6, 96, 192, 384]>]}> ({
    ^bb0(%arg5: tensor<?x8xf32, #fuse.sizes<n>>):
      %16 = "fuse.contract"(%arg5, %arg5) <{equation = "mk,nk->mn"}> : (tensor<?x8xf32, #fuse.sizes<n>>, tensor<?x8xf32, #fuse.sizes<n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>>
      "fuse.yield"(%16) : (tensor<?x?xf32, #fuse.sizes<n, n>>) -> ()
    }) : (tensor<?x8xf32, #fuse.sizes<n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>>
    %3 = "fuse.kernel"(%2) <{boundaries = ["a matmul works in tiles, and a reduction needs whole rows"], feedsNext, label = "reduce_3", variants = [#fuse.schedule<across_rows, axis = 0, lanes = 8, unroll = 1, keep = true, when = <0 le min(n - 8, -n + 24)> tile[512, 1]>, #fuse.schedule<across_rows, axis = 0, lanes = 8, unroll = 1, when = <0 le min(n - 8, -n + 4)> tile[32]>, #fuse.schedule<along_row, axis = 1, lanes = 8, unroll = 4, split = true, when = <0 le min(n - 65537, -n + 31)>>, #fuse.schedule<along_row, axis = 1, lanes = 8, unroll = 4, keep = true, when = <n le 65536>>, #fuse.schedule<along_row, axis = 1, lanes = 8, unroll = 4>]}> ({
    ^bb0(%arg4: tensor<?x?xf32, #fuse.sizes<n, n>>):
      %6 = "fuse.reduce"(%arg4) <{axes = array<i64: 1>, combiner = #fuse<combiner max>}> : (tensor<?x?xf32, #fuse.sizes<n, n>>) -> tensor<?xf32, #fuse.sizes<n>>
      %7 = "fuse.view"(%6) <{map = #fuse.map<(d0, d1) -> (d0)>}> : (tensor<?xf32, #fuse.sizes<n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>>
      %8 = "arith.subf"(%arg4, %7) <{fastmath = #arith.fastmath<none>}> : (tensor<?x?xf32, #fuse.sizes<n, n>>, tensor<?x?xf32, #fuse.sizes<n, n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>>
      %9 = "math.exp"(%8) <{fastmath = #arith.fastmath<none>}> : (tensor<?x?xf32, #fuse.sizes<n, n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>>
      %10 = "fuse.reduce"(%9) <{axes = array<i64: 1>, combiner = #fuse<combiner sum>}> : (tensor<?x?xf32, #fuse.sizes<n, n>>) -> tensor<?xf32, #fuse.sizes<n>>
      %11 = "arith.constant"() <{value = dense<1.000000e+00> : tensor<f32>}> : () -> tensor<f32>
      %12 = "fuse.view"(%11) <{map = #fuse.map<(d0) -> ()>}> : (tensor<f32>) -> tensor<?xf32, #fuse.sizes<n>>
      %13 = "arith.divf"(%12, %10) <{fastmath = #arith.fastmath<none>}> : (tensor<?xf32, #fuse.sizes<n>>, tensor<?xf32, #fuse.sizes<n>>) -> tensor<?xf32, #fuse.sizes<n>>
      %14 = "fuse.view"(%13) <{map = #fuse.map<(d0, d1) -> (d0)>}> : (tensor<?xf32, #fuse.sizes<n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>>
      %15 = "arith.mulf"(%9, %14) <{fastmath = #arith.fastmath<none>}> : (tensor<?x?xf32, #fuse.sizes<n, n>>, tensor<?x?xf32, #fuse.sizes<n, n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>>
      "fuse.yield"(%15) : (tensor<?x?xf32, #fuse.sizes<n, n>>) -> ()
    }) : (tensor<?x?xf32, #fuse.sizes<n, n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>>
    %4 = "fuse.kernel"(%3, %1) <{boundaries = ["a matmul works in tiles, and a reduction needs whole rows", "../attention.mlir:9:8 must run between the two"], label = "matmul_4", variants = [#fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2, when = <n le 1> tile[1, 96, 64, 384]>, #fuse.schedule<tiled, axis = 2, lanes = 8, unroll = 2 tile[6, 96, 192, 384]>]}> ({
    ^bb0(%arg2: tensor<?x?xf32, #fuse.sizes<n, n>>, %arg3: tensor<?x8xf32, #fuse.sizes<n>>):
      %5 = "fuse.contract"(%arg2, %arg3) <{equation = "mn,nk->mk"}> : (tensor<?x?xf32, #fuse.sizes<n, n>>, tensor<?x8xf32, #fuse.sizes<n>>) -> tensor<?x8xf32, #fuse.sizes<n>>
      "fuse.yield"(%5) : (tensor<?x8xf32, #fuse.sizes<n>>) -> ()
    }) : (tensor<?x?xf32, #fuse.sizes<n, n>>, tensor<?x8xf32, #fuse.sizes<n>>) -> tensor<?x8xf32, #fuse.sizes<n>>
    "func.return"(%4) : (tensor<?x8xf32, #fuse.sizes<n>>) -> ()
  }) : () -> ()
}) : () -> ()

