// RUN: fusec run %s --print | FileCheck %s

// Folded into the iota, the offset of the concat would carry this constant out of 64 bits.
// CHECK: 0 0 9223372036854775807 9223372036854775802
func.func @main() -> tensor<4xi64> {
  %i = fuse.iota (i) -> (-5 * i) : tensor<2xi64>
  %top = arith.constant dense<9223372036854775807> : tensor<2xi64>
  %near = arith.addi %i, %top : tensor<2xi64>
  %zeros = arith.constant dense<0> : tensor<2xi64>
  %all = fuse.concat 0 %zeros, %near : tensor<2xi64>, tensor<2xi64> -> tensor<4xi64>
  return %all : tensor<4xi64>
}
