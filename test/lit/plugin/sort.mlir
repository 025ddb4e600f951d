// A sort becomes upstream loops, which give the stable order with NaN last.
// RUN: %opt %s --pass-pipeline='builtin.module(fusec-fuse,fusec-lower)' \
// RUN:   | mlir-opt --one-shot-bufferize=bufferize-function-boundaries --convert-linalg-to-loops \
// RUN:       --expand-strided-metadata --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner --entry-point-result=i64 | FileCheck %s

// The positions are the digits: those of the first column, then those of the second.
// CHECK: {{^}}610243504312{{$}}
func.func @main() -> i64 {
  %x = arith.constant dense<[[0.0, 7.0], [2.0, 1.0], [-0.0, 1.0], [-5.0, 3.0], [0.0, 4.0],
                             [0xFF800000, 0x7F800000], [0xFFC00000, -1.0]]> : tensor<7x2xf32>
  %order = fuse.sort descending %x [0] : tensor<7x2xf32> -> tensor<6x2xi64>
  %places = arith.constant dense<[[100000000000, 100000], [10000000000, 10000], [1000000000, 1000],
                                  [100000000, 100], [10000000, 10], [1000000, 1]]> : tensor<6x2xi64>
  %digits = arith.muli %order, %places : tensor<6x2xi64>
  %sum = fuse.reduce sum %digits [0, 1] : tensor<6x2xi64> -> tensor<i64>
  %number = tensor.extract %sum[] : tensor<i64>
  return %number : i64
}
