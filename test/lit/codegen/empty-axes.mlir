// What does not change along an axis is computed ahead of it. If the axis is empty, that must
// neither report a fault nor read memory.

// RUN: split-file %s %t
// RUN: fusec verify %t/divide.mlir --dim n=0
// RUN: not fusec run %t/divide.mlir --dim n=1 2>&1 | FileCheck %s --check-prefix=FAULT
// RUN: fusec verify %t/sum.mlir --dim n=0
// RUN: not fusec run %t/sum.mlir --dim n=1 2>&1 | FileCheck %s --check-prefix=FAULT
// RUN: fusec-opt %t/first.mlir -fuse-simplify | FileCheck %s --check-prefix=FIRST

// FAULT: division by zero
// FIRST: math.exp {{.*}} : tensor<4x?xf32

//--- divide.mlir
!t = tensor<?xi32, #fuse.sizes<n>>
func.func @main(%x: !t, %d: tensor<i32>) -> !t {
  %zero = arith.subi %d, %d : tensor<i32>
  %a = fuse.view %d (i) -> () : tensor<i32> -> !t
  %b = fuse.view %zero (i) -> () : tensor<i32> -> !t
  %q = arith.divsi %a, %b : !t
  return %q : !t
}

//--- sum.mlir
!t = tensor<4x?xi32, #fuse.sizes<n>>
func.func @main(%x: !t, %d: tensor<4xi32>) -> tensor<4xi32> {
  %a = fuse.view %d (i, j) -> (i) : tensor<4xi32> -> !t
  %zero = arith.subi %a, %a : !t
  %q = arith.divsi %a, %zero : !t
  %terms = arith.muli %q, %x : !t
  %sum = fuse.reduce sum %terms [1] : !t -> tensor<4xi32>
  return %sum : tensor<4xi32>
}

//--- first.mlir
!t = tensor<4x?xf32, #fuse.sizes<n>>
func.func @main(%x: !t) -> !t {
  %first = fuse.view %x (i, j) -> (i, 0) : !t -> !t
  %e = math.exp %first : !t
  return %e : !t
}
