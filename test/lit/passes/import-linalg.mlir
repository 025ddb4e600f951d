// RUN: fusec-opt %s -allow-unregistered-dialect -fuse-import-linalg | FileCheck %s
// RUN: fusec-opt %s -allow-unregistered-dialect -fuse-import-linalg=whole-model -verify-diagnostics

// CHECK-LABEL: func.func @dynamic_sizes_become_symbols
// CHECK:         fuse.bind "s0"
// CHECK:         cf.assert {{.*}} "the sizes of a fused op's operands do not match"
// CHECK:         %[[X:.+]] = fuse.enter %arg0 : tensor<?xf32> -> tensor<?xf32, #fuse.sizes<s0>>
// CHECK-NEXT:    %[[Y:.+]] = math.exp %[[X]]
// CHECK-NEXT:    fuse.leave %[[Y]]
func.func @dynamic_sizes_become_symbols(%x: tensor<?xf32>, %out: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.exp ins(%x : tensor<?xf32>) outs(%out : tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// CHECK-LABEL: func.func @casts_go_around_an_unknown_op
// CHECK:         %[[PRODUCT:.+]] = fuse.contract
// CHECK-NEXT:    %[[LEFT:.+]] = fuse.leave %[[PRODUCT]]
// CHECK-NEXT:    %[[KEPT:.+]] = "host.op"(%[[LEFT]])
// CHECK-NEXT:    %[[BACK:.+]] = fuse.enter %[[KEPT]]
// CHECK-NEXT:    math.exp %[[BACK]]
func.func @casts_go_around_an_unknown_op(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) -> tensor<2x4xf32> {
  %zero = arith.constant dense<0.0> : tensor<2x4xf32>
  %y = linalg.matmul ins(%a, %b : tensor<2x3xf32>, tensor<3x4xf32>)
                     outs(%zero : tensor<2x4xf32>) -> tensor<2x4xf32>
  // expected-error @below {{unsupported ops: host.op}}
  %z = "host.op"(%y) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %w = math.exp %z : tensor<2x4xf32>
  return %w : tensor<2x4xf32>
}
