// RUN: split-file %s %t
// RUN: not fusec run %t/gather.mlir 2>&1 | FileCheck %s --check-prefix=GATHER
// RUN: not fusec run %t/scatter.mlir 2>&1 | FileCheck %s --check-prefix=SCATTER
// RUN: not fusec run %t/divide.mlir 2>&1 | FileCheck %s --check-prefix=DIVIDE
// RUN: fusec run %t/unused.mlir --print | FileCheck %s --check-prefix=UNUSED

// GATHER:  gather.mlir:3:8: index 9 is out of range for an axis of size 9
// SCATTER: scatter.mlir:3:8: index -1 is out of range for an axis of size 9
// DIVIDE:  divide.mlir:3:8: integer division by zero
// UNUSED:  0{{.*}}0{{.*}}6{{.*}}3{{.*}}2

//--- gather.mlir
func.func @f(%x: tensor<9xf32>) -> tensor<21xf32> {
  %i = fuse.iota (i) -> ((i floordiv 20) * 9) : tensor<21xi64>
  %g = fuse.gather wrap %x[%i] : tensor<9xf32>[tensor<21xi64>] -> tensor<21xf32>
  return %g : tensor<21xf32>
}

//--- scatter.mlir
func.func @f(%x: tensor<9xf32>) -> tensor<9xf32> {
  %i = fuse.iota (i) -> (7 - i) : tensor<9xi64>
  %s = fuse.scatter %x[%i], %x : tensor<9xf32>[tensor<9xi64>], tensor<9xf32>
  return %s : tensor<9xf32>
}

//--- divide.mlir
func.func @f(%x: tensor<37xi64>) -> tensor<37xi64> {
  %d = fuse.iota (i) -> (36 - i) : tensor<37xi64>
  %q = arith.divsi %x, %d : tensor<37xi64>
  return %q : tensor<37xi64>
}

//--- unused.mlir
// The divisor would be zero in the padding, where the quotient is not used.
func.func @f() -> tensor<5xi64> {
  %six = arith.constant dense<6> : tensor<3xi64>
  %d = fuse.iota (i) -> (i + 1) : tensor<3xi64>
  %q = arith.divsi %six, %d : tensor<3xi64>
  %zeros = arith.constant dense<0> : tensor<2xi64>
  %padded = fuse.concat 0 %zeros, %q : tensor<2xi64>, tensor<3xi64> -> tensor<5xi64>
  return %padded : tensor<5xi64>
}
