// RUN: fusec-opt %s -fuse-apply-strides -fuse-apply-strides | FileCheck %s

// CHECK-LABEL: func.func @transposed
// CHECK-SAME:    (%[[X:.+]]: tensor<6xf32> {fuse.shape = #fuse.sizes<2, 3>, fuse.strides = #fuse.sizes<1, 2>})
// CHECK-SAME:    -> (tensor<3x2xf32> {fuse.shape = #fuse.sizes<2, 3>
// CHECK-NEXT:    %[[V:.+]] = fuse.view %[[X]] (d0, d1) -> (d0 + d1 * 2)
// CHECK-NEXT:    fuse.view %[[V]] (d0, d1) -> (d1, d0)
// CHECK-NEXT:    return
func.func @transposed(%x: tensor<2x3xf32> {fuse.strides = #fuse.sizes<1, 2>})
    -> (tensor<2x3xf32> {fuse.strides = #fuse.sizes<1, 2>}) {
  return %x : tensor<2x3xf32>
}

// CHECK-LABEL: func.func @row_major(%{{.*}}: tensor<2x3xf32>) -> tensor<2x3xf32>
// CHECK-NEXT:    return
func.func @row_major(%x: tensor<2x3xf32> {fuse.strides = #fuse.sizes<3, 1>}) -> tensor<2x3xf32> {
  return %x : tensor<2x3xf32>
}
