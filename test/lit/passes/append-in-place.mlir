// RUN: fusec-opt %s -split-input-file -verify-diagnostics -fuse-append-in-place | FileCheck %s

!past = tensor<2x?x4xf32, #fuse.sizes<p>>
!new = tensor<2x?x4xf32, #fuse.sizes<n>>
!present = tensor<2x?x4xf32, #fuse.sizes<p + n>>

// CHECK-LABEL: func.func @a_concat_becomes_a_scatter
// CHECK-SAME:    (%[[BUFFER:[^:]+]]: tensor<2x?x4xf32, #fuse.sizes<n + p + "room after n + p">> {fuse.shape = #fuse.sizes<2, p, 4>
// CHECK-SAME:    %[[NEW:[^:]+]]: tensor<2x?x4xf32, #fuse.sizes<n>>)
// CHECK-SAME:    fuse.into = 0 : i64, fuse.shape = #fuse.sizes<2, n + p, 4>
// CHECK-NOT:     fuse.concat
// CHECK:         %[[ROWS:.+]] = fuse.iota (d0, d1, d2) -> (d1 + p)
// CHECK:         %[[FILLED:.+]] = fuse.scatter %[[BUFFER]][%{{.+}}, %[[ROWS]], %{{.+}}], %[[NEW]]
// CHECK:         %[[PRESENT:.+]] = fuse.view %[[FILLED]]
// CHECK:         %[[Y:.+]] = math.exp %[[PRESENT]]
// CHECK:         return %[[FILLED]], %[[Y]]
func.func @a_concat_becomes_a_scatter(%past: !past, %new: !new) -> (!present {fuse.extends = 0}, !present) {
  %present = fuse.concat 1 %past, %new : !past, !new -> !present
  %y = math.exp %present : !present
  return %present, %y : !present, !present
}

// -----

!past = tensor<?xf32, #fuse.sizes<p>>
!present = tensor<?xf32, #fuse.sizes<p + 2>>

// The buffer has zeros already.
// CHECK-LABEL: func.func @padding_costs_nothing
// CHECK-SAME:    (%[[BUFFER:[^:]+]]:
// CHECK-NEXT:    %[[FILLED:.+]] = fuse.scatter %[[BUFFER]]
// CHECK-NEXT:    return %[[FILLED]]
func.func @padding_costs_nothing(%past: !past, %at: tensor<2xi64>, %new: tensor<2xf32>) -> (!present {fuse.extends = 0}) {
  %zeros = arith.constant dense<0.0> : tensor<2xf32>
  %padded = fuse.concat 0 %past, %zeros : !past, tensor<2xf32> -> !present
  %present = fuse.scatter %padded[%at], %new : !present[tensor<2xi64>], tensor<2xf32>
  return %present : !present
}

// -----

func.func @prepends(%past: tensor<3xf32>, %new: tensor<2xf32>) -> (tensor<5xf32> {fuse.extends = 0}) {
  // expected-error @below {{cannot tie output '0' to input '0': the output does not start with that input, but with another}}
  %present = fuse.concat 0 %new, %past : tensor<2xf32>, tensor<3xf32> -> tensor<5xf32>
  return %present : tensor<5xf32>
}

// -----

func.func @writes_twice(%past: tensor<3xf32>, %at: tensor<2xi64>, %new: tensor<2xf32>) -> (tensor<5xf32> {fuse.extends = 0}) {
  %longer = fuse.concat 0 %past, %new : tensor<3xf32>, tensor<2xf32> -> tensor<5xf32>
  // expected-error @below {{overwrites what}}
  %present = fuse.scatter %longer[%at], %new : tensor<5xf32>[tensor<2xi64>], tensor<2xf32>
  return %present : tensor<5xf32>
}

// -----

// expected-error @below {{a scalar has no axis to grow along}}
func.func @scalar(%past: tensor<f32>) -> (tensor<f32> {fuse.extends = 0}) {
  return %past : tensor<f32>
}

// -----

// expected-error @below {{the input is frozen, or updated in place already}}
func.func @frozen(%past: tensor<3xf32> {fuse.frozen}) -> (tensor<3xf32> {fuse.extends = 0}) {
  return %past : tensor<3xf32>
}

// -----

// expected-error @below {{fuse.extends must be the number of an argument}}
func.func @no_such_argument(%past: tensor<3xf32>) -> (tensor<3xf32> {fuse.extends = 1}) {
  return %past : tensor<3xf32>
}
