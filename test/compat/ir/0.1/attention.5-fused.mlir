// To resume: fusec-opt --pass-pipeline='builtin.module(func.func(fuse-stencils{cpu=x86-64-v3},fuse-schedule{cpu=x86-64-v3}))'
func.func @main(%arg0: tensor<?xf32, #fuse.sizes<n * 8>> {fuse.name = "x", fuse.shape = #fuse.sizes<n, 8>, fuse.strides = #fuse.sizes<1, n>} loc("../attention.mlir":5:17), %arg1: tensor<8x8xf32> {fuse.frozen, fuse.name = "w"} loc("../attention.mlir":6:17)) -> tensor<?x8xf32, #fuse.sizes<n>> {
  %0 = fuse.kernel "pack_0"(%arg1) : (tensor<8x8xf32>) -> tensor<1x8x16xf32> {
  ^bb0(%arg2: tensor<8x8xf32> loc("../attention.mlir":6:17)):
    %cst = arith.constant dense<0.000000e+00> : tensor<f32> loc("../attention.mlir":7:8)
    %5 = fuse.view %cst (d0, d1) -> () : tensor<f32> -> tensor<8x8xf32> loc("../attention.mlir":7:8)
    %6 = fuse.concat 1 %arg2, %5 : tensor<8x8xf32>, tensor<8x8xf32> -> tensor<8x16xf32> loc("../attention.mlir":7:8)
    %7 = fuse.view %6 (d0, d1, d2) -> (d1, d0 * 16 + d2) : tensor<8x16xf32> -> tensor<1x8x16xf32> loc("../attention.mlir":7:8)
    fuse.yield %7 : tensor<1x8x16xf32> loc("../attention.mlir":7:8)
  } loc("../attention.mlir":7:8)
  %1 = fuse.kernel "matmul_1"(%arg0, %0) {boundaries = ["", "it uses weights alone, so it runs once, at load time"]} : (tensor<?xf32, #fuse.sizes<n * 8>>, tensor<1x8x16xf32>) -> tensor<?x8xf32, #fuse.sizes<n>> {
  ^bb0(%arg2: tensor<?xf32, #fuse.sizes<n * 8>> loc("../attention.mlir":5:17), %arg3: tensor<1x8x16xf32> loc("../attention.mlir":7:8)):
    %5 = fuse.view %arg2 (d0, d1) -> (d1 * n + d0) : tensor<?xf32, #fuse.sizes<n * 8>> -> tensor<?x8xf32, #fuse.sizes<n>> loc("../attention.mlir":5:17)
    %6 = fuse.view %arg3 (d0, d1) -> (d1 floordiv 16, d0, d1 mod 16) : tensor<1x8x16xf32> -> tensor<8x8xf32> loc("../attention.mlir":7:8)
    %7 = fuse.contract "mk,kn->mn" %5, %6 : tensor<?x8xf32, #fuse.sizes<n>>, tensor<8x8xf32> -> tensor<?x8xf32, #fuse.sizes<n>> loc("../attention.mlir":7:8)
    fuse.yield %7 : tensor<?x8xf32, #fuse.sizes<n>> loc("../attention.mlir":7:8)
  } loc("../attention.mlir":7:8)
  %2 = fuse.kernel "matmul_2"(%1) {boundaries = ["a kernel holds at most one matmul"]} : (tensor<?x8xf32, #fuse.sizes<n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>> {
  ^bb0(%arg2: tensor<?x8xf32, #fuse.sizes<n>> loc("../attention.mlir":7:8)):
    %5 = fuse.contract "mk,nk->mn" %arg2, %arg2 : tensor<?x8xf32, #fuse.sizes<n>>, tensor<?x8xf32, #fuse.sizes<n>> -> tensor<?x?xf32, #fuse.sizes<n, n>> loc("../attention.mlir":8:8)
    fuse.yield %5 : tensor<?x?xf32, #fuse.sizes<n, n>> loc("../attention.mlir":8:8)
  } loc("../attention.mlir":8:8)
  %3 = fuse.kernel "reduce_3"(%2) {boundaries = ["a matmul works in tiles, and a reduction needs whole rows"]} : (tensor<?x?xf32, #fuse.sizes<n, n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>> {
  ^bb0(%arg2: tensor<?x?xf32, #fuse.sizes<n, n>> loc("../attention.mlir":8:8)):
    %5 = fuse.reduce  max %arg2 [1] : tensor<?x?xf32, #fuse.sizes<n, n>> -> tensor<?xf32, #fuse.sizes<n>> loc("../attention.mlir":9:8)
    %6 = fuse.view %5 (d0, d1) -> (d0) : tensor<?xf32, #fuse.sizes<n>> -> tensor<?x?xf32, #fuse.sizes<n, n>> loc("../attention.mlir":9:8)
    %7 = arith.subf %arg2, %6 : tensor<?x?xf32, #fuse.sizes<n, n>> loc("../attention.mlir":9:8)
    %8 = math.exp %7 : tensor<?x?xf32, #fuse.sizes<n, n>> loc("../attention.mlir":9:8)
    %9 = fuse.reduce  sum %8 [1] : tensor<?x?xf32, #fuse.sizes<n, n>> -> tensor<?xf32, #fuse.sizes<n>> loc("../attention.mlir":9:8)
    %cst = arith.constant dense<1.000000e+00> : tensor<f32> loc("../attention.mlir":9:8)
    %10 = fuse.view %cst (d0) -> () : tensor<f32> -> tensor<?xf32, #fuse.sizes<n>> loc("../attention.mlir":9:8)
    %11 = arith.divf %10, %9 : tensor<?xf32, #fuse.sizes<n>> loc("../attention.mlir":9:8)
    %12 = fuse.view %11 (d0, d1) -> (d0) : tensor<?xf32, #fuse.sizes<n>> -> tensor<?x?xf32, #fuse.sizes<n, n>> loc("../attention.mlir":9:8)
    %13 = arith.mulf %8, %12 : tensor<?x?xf32, #fuse.sizes<n, n>> loc("../attention.mlir":9:8)
    fuse.yield %13 : tensor<?x?xf32, #fuse.sizes<n, n>> loc("../attention.mlir":9:8)
  } loc("../attention.mlir":9:8)
  %4 = fuse.kernel "matmul_4"(%3, %1) {boundaries = ["a matmul works in tiles, and a reduction needs whole rows", "../attention.mlir:9:8 must run between the two"]} : (tensor<?x?xf32, #fuse.sizes<n, n>>, tensor<?x8xf32, #fuse.sizes<n>>) -> tensor<?x8xf32, #fuse.sizes<n>> {
  ^bb0(%arg2: tensor<?x?xf32, #fuse.sizes<n, n>> loc("../attention.mlir":9:8), %arg3: tensor<?x8xf32, #fuse.sizes<n>> loc("../attention.mlir":7:8)):
    %5 = fuse.contract "mn,nk->mk" %arg2, %arg3 : tensor<?x?xf32, #fuse.sizes<n, n>>, tensor<?x8xf32, #fuse.sizes<n>> -> tensor<?x8xf32, #fuse.sizes<n>> loc("../attention.mlir":10:8)
    fuse.yield %5 : tensor<?x8xf32, #fuse.sizes<n>> loc("../attention.mlir":10:8)
  } loc("../attention.mlir":10:8)
  return %4 : tensor<?x8xf32, #fuse.sizes<n>> loc("../attention.mlir":11:3)
} loc("../attention.mlir":5:1)
