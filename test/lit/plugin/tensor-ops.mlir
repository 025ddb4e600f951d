// The ops of the tensor dialect.
// RUN: %opt %s --pass-pipeline='builtin.module(fusec-fuse)' | FileCheck %s --implicit-check-not=fuse.kernel --implicit-check-not=linalg.generic
// RUN: %compare %s

// CHECK-LABEL: @rotate_halves
// CHECK:       fuse.kernel
// CALL: 3x8
func.func @rotate_halves(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x8xf32>
  %low = tensor.extract_slice %x[0, 0] [%n, 4] [1, 1] : tensor<?x8xf32> to tensor<?x4xf32>
  %high = tensor.extract_slice %x[0, 4] [%n, 4] [1, 1] : tensor<?x8xf32> to tensor<?x4xf32>
  %negated = arith.negf %high : tensor<?x4xf32>
  %turned = tensor.concat dim(1) %negated, %low : (tensor<?x4xf32>, tensor<?x4xf32>) -> tensor<?x8xf32>
  %y = arith.addf %turned, %x : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// A concat as insertions, and a division that must not see the zeros around its part.
// CHECK-LABEL: @insertions
// CHECK:       fuse.kernel
// CALL: 2x3 4x3
// CALL: 0x3 1x3
func.func @insertions(%a: tensor<?x3xi32>, %b: tensor<?x3xi32>, %row: tensor<3xi32>) -> tensor<?x3xi32> {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  %m = tensor.dim %a, %c0 : tensor<?x3xi32>
  %n = tensor.dim %b, %c0 : tensor<?x3xi32>
  %both = arith.addi %m, %n : index
  %all = affine.apply affine_map<()[s] -> (s + 1)>()[%both]
  %ones = tensor.splat %one[%n] : tensor<?x3xi32>
  %divisor = arith.addi %b, %ones : tensor<?x3xi32>
  %quotient = arith.divsi %ones, %divisor : tensor<?x3xi32>
  %0 = tensor.empty(%all) : tensor<?x3xi32>
  %1 = tensor.insert_slice %a into %0[0, 0] [%m, 3] [1, 1] : tensor<?x3xi32> into tensor<?x3xi32>
  %2 = tensor.insert_slice %quotient into %1[%m, 0] [%n, 3] [1, 1] : tensor<?x3xi32> into tensor<?x3xi32>
  %3 = tensor.insert_slice %row into %2[%both, 0] [1, 3] [1, 1] : tensor<3xi32> into tensor<?x3xi32>
  %4 = arith.muli %3, %3 : tensor<?x3xi32>
  return %4 : tensor<?x3xi32>
}

// CHECK-LABEL: @strided_insertion
// CHECK:       fuse.kernel "scatter_0"
// CALL:
func.func @strided_insertion(%x: tensor<3x4xf32>, %into: tensor<7x9xf32>) -> tensor<7x9xf32> {
  %e = math.exp %x : tensor<3x4xf32>
  %y = tensor.insert_slice %e into %into[1, 0] [3, 4] [2, 2] : tensor<3x4xf32> into tensor<7x9xf32>
  return %y : tensor<7x9xf32>
}

// The offset is data: a symbol for the plugin, and a gather and a scatter for `fusec run`.
// CHECK-LABEL: @offset_from_data
// CHECK:       fuse.bind
// CHECK:       fuse.kernel
// CALL:
// CALL:
func.func @offset_from_data(%cache: tensor<8x5xf32>, %at: index) -> tensor<8x5xf32> {
  %old = tensor.extract_slice %cache[%at, 1] [2, 3] [2, 1] : tensor<8x5xf32> to tensor<2x3xf32>
  %new = math.exp %old : tensor<2x3xf32>
  %y = tensor.insert_slice %new into %cache[%at, 2] [2, 3] [1, 1] : tensor<2x3xf32> into tensor<8x5xf32>
  return %y : tensor<8x5xf32>
}

// CHECK-LABEL: @reshapes
// CHECK:       fuse.kernel
// CALL: 2x6x5
func.func @reshapes(%x: tensor<?x?x5xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %e = math.absf %x : tensor<?x?x5xf32>
  %flat = tensor.collapse_shape %e [[0, 1], [2]] : tensor<?x?x5xf32> into tensor<?x5xf32>
  %n = tensor.dim %flat, %c0 : tensor<?x5xf32>
  %groups = arith.divui %n, %c4 : index
  %split = tensor.expand_shape %flat [[0, 1], [2]] output_shape [%groups, 4, 5] : tensor<?x5xf32> into tensor<?x4x5xf32>
  %0 = tensor.empty(%groups) : tensor<5x?x4xf32>
  %turned = linalg.transpose ins(%split : tensor<?x4x5xf32>) outs(%0 : tensor<5x?x4xf32>) permutation = [2, 0, 1]
  %line = tensor.collapse_shape %turned [[0, 1, 2]] : tensor<5x?x4xf32> into tensor<?xf32>
  %y = math.sqrt %line : tensor<?xf32>
  return %y : tensor<?xf32>
}

// A flip, a triangular mask and a border that depends on its index.
// CHECK-LABEL: @indices
// CHECK:       fuse.kernel
// CHECK-NOT:   fuse.gather
// CALL: 4x6
func.func @indices(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %x, %c0 : tensor<?x?xf32>
  %n = tensor.dim %x, %c1 : tensor<?x?xf32>
  %masked = tensor.generate %m, %n {
  ^bb0(%i: index, %j: index):
    %last = index.sub %n, %c1
    %mirror = arith.subi %last, %j : index
    %value = tensor.extract %x[%i, %mirror] : tensor<?x?xf32>
    %below = arith.cmpi sle, %j, %i : index
    %kept = scf.if %below -> f32 {
      %twice = arith.addf %value, %value : f32
      scf.yield %twice : f32
    } else {
      scf.yield %zero : f32
    }
    tensor.yield %kept : f32
  } : tensor<?x?xf32>
  %y = tensor.pad %masked low[1, %m] high[2, 0] {
  ^bb0(%i: index, %j: index):
    %whole = arith.index_cast %i : index to i32
    %border = arith.sitofp %whole : i32 to f32
    tensor.yield %border : f32
  } : tensor<?x?xf32> to tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// CHECK-LABEL: @index_tensors
// CHECK:       fuse.kernel
// CALL: 5
func.func @index_tensors(%x: tensor<?xindex>, %a: f32) -> (tensor<?xindex>, tensor<2x2xf32>) {
  %one = arith.constant 1.0 : f32
  %y = arith.muli %x, %x : tensor<?xindex>
  %z = tensor.from_elements %a, %one, %one, %a : tensor<2x2xf32>
  return %y, %z : tensor<?xindex>, tensor<2x2xf32>
}
