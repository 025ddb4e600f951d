// RUN: fusec-opt %s -verify-diagnostics

func.func @small_factors(%x: tensor<2xi32>, %y: tensor<2xi64>) {
  %a = arith.muli %x, %x {fuse.small_factors} : tensor<2xi32>
  // expected-error @below {{fuse.small_factors takes no value, and is for an arith.muli of i32}}
  %b = arith.muli %y, %y {fuse.small_factors} : tensor<2xi64>
  return
}
