// To resume: fusec-opt --pass-pipeline='builtin.module(func.func(fuse-expand-composites,fuse-apply-strides,fuse-simplify,fuse-pack-weights{cpu=x86-64-v3},fuse-kernels{disable= merge=true},fuse-stencils{cpu=x86-64-v3},fuse-schedule{cpu=x86-64-v3}))'
func.func @main(%arg0: tensor<?x8xf32, #fuse.sizes<n>> {fuse.name = "x", fuse.strides = #fuse.sizes<1, n>} loc("../attention.mlir":5:17), %arg1: tensor<8x8xf32> {fuse.frozen, fuse.name = "w"} loc("../attention.mlir":6:17)) -> tensor<?x8xf32, #fuse.sizes<n>> {
  %0 = fuse.contract "mk,kn->mn" %arg0, %arg1 : tensor<?x8xf32, #fuse.sizes<n>>, tensor<8x8xf32> -> tensor<?x8xf32, #fuse.sizes<n>> loc("../attention.mlir":7:8)
  %1 = fuse.contract "mk,nk->mn" %0, %0 : tensor<?x8xf32, #fuse.sizes<n>>, tensor<?x8xf32, #fuse.sizes<n>> -> tensor<?x?xf32, #fuse.sizes<n, n>> loc("../attention.mlir":8:8)
  %2 = fuse.composite "softmax"(%1) {axes = array<i64: 1>} : (tensor<?x?xf32, #fuse.sizes<n, n>>) -> tensor<?x?xf32, #fuse.sizes<n, n>> loc("../attention.mlir":9:8)
  %3 = fuse.contract "mn,nk->mk" %2, %0 : tensor<?x?xf32, #fuse.sizes<n, n>>, tensor<?x8xf32, #fuse.sizes<n>> -> tensor<?x8xf32, #fuse.sizes<n>> loc("../attention.mlir":10:8)
  return %3 : tensor<?x8xf32, #fuse.sizes<n>> loc("../attention.mlir":11:3)
} loc("../attention.mlir":5:1)
