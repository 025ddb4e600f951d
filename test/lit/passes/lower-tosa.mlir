// RUN: fusec-opt %s -fuse-lower-tosa | FileCheck %s

// CHECK-LABEL: func.func @elementwise
// CHECK:         tensor.dim
// CHECK:         linalg.generic
// CHECK:           math.exp
// CHECK-NOT:     tosa.
func.func @elementwise(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %y = tosa.exp %x : (tensor<?x4xf32>) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// An infinity times zero is NaN.
// CHECK-LABEL: func.func @a_product_with_zero_is_not_folded
// CHECK:         arith.mulf
func.func @a_product_with_zero_is_not_folded(%x: tensor<4xf32>) -> tensor<4xf32> {
  %zero = "tosa.const"() {values = dense<0.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %shift = "tosa.const"() {values = dense<0> : tensor<1xi8>} : () -> tensor<1xi8>
  %y = tosa.mul %x, %zero, %shift : (tensor<4xf32>, tensor<4xf32>, tensor<1xi8>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func.func @a_maximum_starts_from_minus_infinity
// CHECK:         %[[START:.+]] = arith.constant 0xFF800000 : f32
// CHECK:         linalg.fill ins(%[[START]]
// CHECK:         linalg.reduce
func.func @a_maximum_starts_from_minus_infinity(%x: tensor<2x4xf32>) -> tensor<2x1xf32> {
  %y = tosa.reduce_max %x {axis = 1 : i32} : (tensor<2x4xf32>) -> tensor<2x1xf32>
  return %y : tensor<2x1xf32>
}

// CHECK-LABEL: func.func @an_op_without_a_lowering_stays
// CHECK-NEXT:    tosa.custom
func.func @an_op_without_a_lowering_stays(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = tosa.custom %x {operator_name = "mine", domain_name = "host", implementation_attrs = ""}
      : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
