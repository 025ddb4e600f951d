// RUN: fusec-opt %s -split-input-file -verify-diagnostics -fuse-expand-composites -fuse-simplify | FileCheck %s

// The activation between the two layers works with the channels last.
// CHECK-LABEL: func.func @two_layers
// CHECK:         fuse.contract
// CHECK:         math.tanh %{{.+}} : tensor<6x6x5xf32>
// CHECK:         fuse.contract
func.func @two_layers(%x: tensor<1x3x8x8xf32>, %a: tensor<5x3x3x3xf32>, %b: tensor<7x5x3x3xf32>) -> tensor<1x7x3x3xf32> {
  %first = fuse.composite "conv"(%x, %a) {before = #fuse.sizes<0, 0>, after = #fuse.sizes<0, 0>}
      : (tensor<1x3x8x8xf32>, tensor<5x3x3x3xf32>) -> tensor<1x5x6x6xf32>
  %active = math.tanh %first : tensor<1x5x6x6xf32>
  %second = fuse.composite "conv"(%active, %b) {before = #fuse.sizes<1, 1>, after = #fuse.sizes<1, 1>, strides = array<i64: 2, 2>}
      : (tensor<1x5x6x6xf32>, tensor<7x5x3x3xf32>) -> tensor<1x7x3x3xf32>
  return %second : tensor<1x7x3x3xf32>
}

// -----

// CHECK-LABEL: func.func @depthwise
// CHECK-NOT:     fuse.contract
// CHECK:         fuse.reduce sum %{{.+}} [2] : tensor<1x6x3x4xf32>
func.func @depthwise(%x: tensor<1x4x8xf32>, %w: tensor<4x1x3xf32>) -> tensor<1x4x6xf32> {
  %y = fuse.composite "conv"(%x, %w) {before = #fuse.sizes<0>, after = #fuse.sizes<0>, groups = 4}
      : (tensor<1x4x8xf32>, tensor<4x1x3xf32>) -> tensor<1x4x6xf32>
  return %y : tensor<1x4x6xf32>
}

// -----

!x = tensor<1x4x8xf32>
!w = tensor<6x4x3xf32>
#none = #fuse.sizes<0>
func.func @misuse(%x: !x, %w: !w, %flat: tensor<5xf32>, %half: tensor<6xf16>) {
  // expected-error @below {{"conv" needs an input and weights of the same rank, from 3 to 8}}
  fuse.composite "conv"(%x, %flat) {before = #none, after = #none} : (!x, tensor<5xf32>) -> !x
  // expected-error @below {{"conv" needs operand 2 to have the element type of operand 0}}
  fuse.composite "conv"(%x, %w, %half) {before = #none, after = #none} : (!x, !w, tensor<6xf16>) -> !x
  // expected-error @below {{"conv" needs a bias for each output channel}}
  fuse.composite "conv"(%x, %w, %flat) {before = #none, after = #none} : (!x, !w, tensor<5xf32>) -> !x
  // expected-error @below {{"conv" needs a bias of rank 1}}
  fuse.composite "conv"(%x, %w, %x) {before = #none, after = #none} : (!x, !w, !x) -> !x
  // expected-error @below {{"conv" needs a positive integer for the option 'groups'}}
  fuse.composite "conv"(%x, %w) {before = #none, after = #none, groups = 0} : (!x, !w) -> !x
  // expected-error @below {{"conv" needs 'groups' to divide its output channels}}
  fuse.composite "conv"(%x, %w) {before = #none, after = #none, groups = 4} : (!x, !w) -> !x
  // expected-error @below {{"conv" needs as many input channels as the weights have in all their groups}}
  fuse.composite "conv"(%x, %w) {before = #none, after = #none, groups = 2} : (!x, !w) -> !x
  // expected-error @below {{"conv" needs the option 'strides' to be an array<i64: ...> of 1 positive entries}}
  fuse.composite "conv"(%x, %w) {before = #none, after = #none, strides = array<i64: 0>} : (!x, !w) -> !x
  // expected-error @below {{"conv" needs its window to fit in the padded input}}
  fuse.composite "conv"(%x, %w) {before = #none, after = #none, dilations = array<i64: 4>} : (!x, !w) -> !x
  // expected-error @below {{"conv_transpose" needs 'groups' to divide its input channels}}
  fuse.composite "conv_transpose"(%x, %w) {before = #none, after = #none, groups = 4} : (!x, !w) -> !x
  return
}
