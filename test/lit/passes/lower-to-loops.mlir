// RUN: fusec-opt %s -fuse-lower-to-loops | FileCheck %s --implicit-check-not=fuse.

// CHECK-LABEL: func.func @one_loop_nest_for_each_kernel
// CHECK:         %[[N:.+]] = tensor.dim %arg0
// CHECK:         tensor.empty(%[[N]])
// CHECK:         linalg.generic {{.*}} ins(%arg0 : tensor<?xf32>)
// CHECK:           %[[E:.+]] = math.exp
// CHECK-NEXT:      %[[Y:.+]] = arith.negf %[[E]]
// CHECK-NEXT:      linalg.yield %[[Y]]
// CHECK-NOT:     linalg.generic
!rows = tensor<?xf32, #fuse.sizes<n>>
func.func @one_loop_nest_for_each_kernel(%x: tensor<?xf32>) -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %n = tensor.dim %x, %zero : tensor<?xf32>
  fuse.bind "n" = %n
  %a = fuse.enter %x : tensor<?xf32> -> !rows
  %b = fuse.kernel "map_0"(%a) : (!rows) -> !rows {
  ^bb0(%in: !rows):
    %e = math.exp %in : !rows
    %y = arith.negf %e : !rows
    fuse.yield %y : !rows
  }
  %y = fuse.leave %b : !rows -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// CHECK-LABEL: func.func @a_reduction_is_an_inner_loop
// CHECK:         linalg.generic {{.*}} iterator_types = ["parallel"]
// CHECK:           scf.for
// CHECK:             tensor.extract %arg0
// CHECK:             arith.addf
func.func @a_reduction_is_an_inner_loop(%x: tensor<2x30xf32>) -> tensor<2xf32> {
  %a = fuse.enter %x : tensor<2x30xf32> -> tensor<2x30xf32>
  %b = fuse.kernel "reduce_0"(%a) : (tensor<2x30xf32>) -> tensor<2xf32> {
  ^bb0(%in: tensor<2x30xf32>):
    %sum = fuse.reduce sum %in [1] : tensor<2x30xf32> -> tensor<2xf32>
    fuse.yield %sum : tensor<2xf32>
  }
  %y = fuse.leave %b : tensor<2xf32> -> tensor<2xf32>
  return %y : tensor<2xf32>
}
