// Contractions that sum in a wider type than their operands have, on every back end.
// RUN: split-file %s %t

// RUN: fusec verify %t/integers.mlir --dim m=13
// RUN: fusec verify %t/integers.mlir --dim m=13 --cpu=x86-64
// RUN: fusec verify %t/integers.mlir --dim m=13 --target=cuda-sim
// RUN: fusec verify %t/integers.mlir --dim m=1 --target=cuda-sim
// RUN: fusec verify %t/integers.mlir --dim m=13 --target=opencl
// RUN: fusec verify %t/floats.mlir
// RUN: fusec verify %t/floats.mlir --target=cuda-sim
// RUN: fusec verify %t/floats.mlir --target=opencl

// RUN: fusec-opt %t/integers.mlir -fuse-kernels -fuse-lower-to-loops | FileCheck %s --check-prefix=LOOPS
// LOOPS-DAG: arith.extui {{.*}} i8 to i32
// LOOPS-DAG: arith.extsi {{.*}} i8 to i32

//--- integers.mlir
!a = tensor<?x37xi8, #fuse.sizes<m>>
!b = tensor<37x21xi8>
!sums = tensor<?x21xi32, #fuse.sizes<m>>
!dots = tensor<?xi32, #fuse.sizes<m>>
func.func @main(%x: !a, %y: !b) -> (!sums, !sums, !dots) {
  // Sample inputs are small, so this sets the high bits.
  %prime = arith.constant dense<83> : tensor<i8>
  %xs = fuse.view %prime (i, j) -> () : tensor<i8> -> !a
  %ys = fuse.view %prime (i, j) -> () : tensor<i8> -> !b
  %a = arith.muli %x, %xs : !a
  %b = arith.muli %y, %ys : !b
  %first = fuse.contract "mk,kn->mn" unsigned %a, %b : !a, !b -> !sums
  %second = fuse.contract "mk,kn->mn" %a, unsigned %b : !a, !b -> !sums
  %dots = fuse.contract "mk,mk->m" %a, unsigned %a : !a, !a -> !dots
  return %first, %second, %dots : !sums, !sums, !dots
}

//--- floats.mlir
func.func @main(%a: tensor<9x37xbf16>, %b: tensor<37x21xbf16> {fuse.frozen}, %c: tensor<9x37xf16>)
    -> (tensor<9x21xf32>, tensor<9x9xf32>, tensor<9xf32>) {
  %ab = fuse.contract "mk,kn->mn" %a, %b : tensor<9x37xbf16>, tensor<37x21xbf16> -> tensor<9x21xf32>
  %cc = fuse.contract "mk,nk->mn" %c, %c : tensor<9x37xf16>, tensor<9x37xf16> -> tensor<9x9xf32>
  %dots = fuse.contract "mk,mk->m" %c, %c : tensor<9x37xf16>, tensor<9x37xf16> -> tensor<9xf32>
  return %ab, %cc, %dots : tensor<9x21xf32>, tensor<9x9xf32>, tensor<9xf32>
}
