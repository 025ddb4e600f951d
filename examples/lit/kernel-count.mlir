// A graph stays fused, and its compiled code agrees with the reference interpreter.
//
// RUN: fusec explain %s | FileCheck %s
// RUN: fusec verify %s --dim n=1001

// CHECK: 1 kernel after

!vector = tensor<?xf32, #fuse.sizes<n>>

func.func @hypotenuse(%a: !vector, %b: !vector) -> !vector {
  %aa = arith.mulf %a, %a : !vector
  %bb = arith.mulf %b, %b : !vector
  %sum = arith.addf %aa, %bb : !vector
  %c = math.sqrt %sum : !vector
  return %c : !vector
}
