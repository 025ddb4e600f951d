// A graph gives the numbers that you expect. For inputs of your own, add `--input NAME=%S/FILE.npy`.
//
// RUN: fusec run %s --print | FileCheck %s

// CHECK: f32[2]
// CHECK: 6{{.*}}15

func.func @row_sums() -> tensor<2xf32> {
  %x = arith.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xf32>
  %sums = fuse.reduce sum %x [1] : tensor<2x3xf32> -> tensor<2xf32>
  return %sums : tensor<2xf32>
}
