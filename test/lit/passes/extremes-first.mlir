// RUN: fusec-opt %s -fuse-expand-composites | FileCheck %s

// CHECK-LABEL: func.func @one_sigmoid_for_each_row
// CHECK:         fuse.reduce max %arg0 [1]
// CHECK:         math.exp {{.*}} : tensor<9xf32>
func.func @one_sigmoid_for_each_row(%x: tensor<9x80xf32>) -> tensor<9xf32> {
  %p = fuse.composite "sigmoid"(%x) : (tensor<9x80xf32>) -> tensor<9x80xf32>
  %y = fuse.reduce max %p [1] : tensor<9x80xf32> -> tensor<9xf32>
  return %y : tensor<9xf32>
}

// CHECK-LABEL: func.func @values_that_are_used_too
// CHECK-NOT:     fuse.reduce max %arg0
func.func @values_that_are_used_too(%x: tensor<80xf32>) -> (tensor<f32>, tensor<80xf32>) {
  %p = fuse.composite "sigmoid"(%x) : (tensor<80xf32>) -> tensor<80xf32>
  %y = fuse.reduce max %p [0] : tensor<80xf32> -> tensor<f32>
  return %y, %p : tensor<f32>, tensor<80xf32>
}

// CHECK-LABEL: func.func @a_row_that_may_be_empty
// CHECK-NOT:     fuse.reduce min %arg0
!row = tensor<?xf32, #fuse.sizes<n>>
func.func @a_row_that_may_be_empty(%x: !row) -> tensor<f32> {
  %p = fuse.composite "sigmoid"(%x) : (!row) -> !row
  %y = fuse.reduce min %p [0] : !row -> tensor<f32>
  return %y : tensor<f32>
}
