// RUN: fusec-opt %s -split-input-file -fuse-expand-composites | fusec-opt -split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=fuse.composite

// The one division is per row.
// CHECK-LABEL: func.func @softmax
// CHECK:         fuse.reduce max
// CHECK:         %[[WEIGHTS:.+]] = math.exp
// CHECK:         %[[TOTAL:.+]] = fuse.reduce sum %[[WEIGHTS]] [1]
// CHECK:         %[[INVERSE:.+]] = arith.divf %{{.+}}, %[[TOTAL]] : tensor<2xf32>
// CHECK:         %[[SPREAD:.+]] = fuse.view %[[INVERSE]]
// CHECK:         arith.mulf %[[WEIGHTS]], %[[SPREAD]]
func.func @softmax(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %y = fuse.composite "softmax"(%x) {axes = array<i64: 1>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

// -----

// CHECK-LABEL: func.func @half_layer_norm_rounds_once
// CHECK:         arith.extf
// CHECK-NOT:     arith.truncf
// CHECK:         math.rsqrt %{{.+}} : tensor<2xf32>
// CHECK-NOT:     arith.divf
// CHECK:         %[[Y:.+]] = arith.truncf
// CHECK-NOT:     arith.truncf
// CHECK:         return %[[Y]],
func.func @half_layer_norm_rounds_once(%x: tensor<2x3xf16>, %scale: tensor<3xf16>)
    -> (tensor<2x3xf16>, tensor<2x1xf32>, tensor<2x1xf32>) {
  %y:3 = fuse.composite "layer_norm"(%x, %scale) {axes = array<i64: 1>, epsilon = 1.0e-5}
      : (tensor<2x3xf16>, tensor<3xf16>) -> (tensor<2x3xf16>, tensor<2x1xf32>, tensor<2x1xf32>)
  return %y#0, %y#1, %y#2 : tensor<2x3xf16>, tensor<2x1xf32>, tensor<2x1xf32>
}

// -----

// CHECK-LABEL: func.func @mean_over_a_symbolic_size
// CHECK:         %[[COUNT:.+]] = fuse.iota () -> ({{4 ?\* ?n|n ?\* ?4}})
// CHECK:         arith.sitofp %[[COUNT]]
func.func @mean_over_a_symbolic_size(%x: tensor<?x4xf32, #fuse.sizes<n>>) -> tensor<f32> {
  %y = fuse.composite "mean"(%x) {axes = array<i64: 0, 1>}
      : (tensor<?x4xf32, #fuse.sizes<n>>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @powers
// CHECK-SAME:    (%[[X:.+]]: tensor<4xf32>)
// CHECK:         %[[SQUARE:.+]] = arith.mulf %[[X]], %[[X]]
// CHECK:         %[[CUBE:.+]] = arith.mulf %[[SQUARE]], %[[X]]
// CHECK:         %[[OTHER:.+]] = math.powf %[[X]]
// CHECK:         return %[[CUBE]], %[[OTHER]]
func.func @powers(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %three = arith.constant dense<3.0> : tensor<f32>
  %other = arith.constant dense<2.5> : tensor<f32>
  %a = fuse.composite "pow"(%x, %three) : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  %b = fuse.composite "pow"(%x, %other) : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @last_unsigned_argmin
// CHECK:         fuse.reduce umin
// CHECK:         arith.select
// CHECK:         fuse.reduce max %{{.+}} [0] : tensor<5xi64>
func.func @last_unsigned_argmin(%x: tensor<5xi8>) -> tensor<i64> {
  %y = fuse.composite "argmin"(%x) {axis = 0, last, unsigned} : (tensor<5xi8>) -> tensor<i64>
  return %y : tensor<i64>
}

// -----

// CHECK-LABEL: func.func @crop_then_pad
// CHECK:         fuse.require {{.+}} crops more than an axis has
// CHECK:         %[[KEPT:.+]] = fuse.view %arg0 (d0) -> (d0 + 1)
// CHECK:         fuse.concat 0 %[[KEPT]], %{{.+}} : {{.+}}, tensor<3xf32>
func.func @crop_then_pad(%x: tensor<?xf32, #fuse.sizes<n>>) -> tensor<?xf32, #fuse.sizes<n + 2>> {
  %y = fuse.composite "pad"(%x) {before = #fuse.sizes<-1>, after = #fuse.sizes<3>}
      : (tensor<?xf32, #fuse.sizes<n>>) -> tensor<?xf32, #fuse.sizes<n + 2>>
  return %y : tensor<?xf32, #fuse.sizes<n + 2>>
}

// -----

// CHECK-LABEL: func.func @wrapping_is_a_view
// CHECK:         fuse.view %arg0 (d0) -> ({{.+}} mod 4) : tensor<4xf32> -> tensor<7xf32>
func.func @wrapping_is_a_view(%x: tensor<4xf32>) -> tensor<7xf32> {
  %y = fuse.composite "pad"(%x) {before = #fuse.sizes<1>, after = #fuse.sizes<2>, mode = "wrap"}
      : (tensor<4xf32>) -> tensor<7xf32>
  return %y : tensor<7xf32>
}

// -----

// Query heads that share a key head get an axis. Only the second matmul skips the hidden keys.
// CHECK-LABEL: func.func @grouped_causal_attention
// CHECK:         fuse.contract "bhgqf,bhkf->bhgqk" %{{[^ ]+}}, %arg1 :
// CHECK:         arith.cmpi sle
// CHECK:         fuse.contract "bhgqk,bhkf->bhgqf" %{{[^ ]+}}, %arg1 {fuse.skip_zeros}
func.func @grouped_causal_attention(%q: tensor<1x4x3x8xf32>, %k: tensor<1x2x3x8xf32>,
                                    %scale: tensor<f32>) -> tensor<1x4x3x8xf32> {
  %y = fuse.composite "attention"(%q, %k, %k, %scale) {causal}
      : (tensor<1x4x3x8xf32>, tensor<1x2x3x8xf32>, tensor<1x2x3x8xf32>, tensor<f32>)
      -> tensor<1x4x3x8xf32>
  return %y : tensor<1x4x3x8xf32>
}

// -----

// A mask that is only added hides nothing.
// CHECK-LABEL: func.func @attention_with_repeated_keys_and_a_bias
// CHECK:         fuse.view %arg1 {{.*}} -> (d0, d1 floordiv 2, d2, d3)
// CHECK:         fuse.contract "bhqf,bhkf->bhqk"
// CHECK-NOT:     fuse.skip_zeros
func.func @attention_with_repeated_keys_and_a_bias(
    %q: tensor<1x4x3x8xf32>, %k: tensor<1x2x3x8xf32>, %scale: tensor<f32>, %bias: tensor<3xf32>)
    -> tensor<1x4x3x8xf32> {
  %y = fuse.composite "attention"(%q, %k, %k, %scale, %bias) {repeat_keys}
      : (tensor<1x4x3x8xf32>, tensor<1x2x3x8xf32>, tensor<1x2x3x8xf32>, tensor<f32>, tensor<3xf32>)
      -> tensor<1x4x3x8xf32>
  return %y : tensor<1x4x3x8xf32>
}

// -----

// CHECK-LABEL: func.func @top_k_guards_a_symbolic_length
// CHECK:         fuse.require 2 le n, "{{.*}}needs a k from 0 to the size of its axis"
// CHECK:         fuse.sort descending %arg0 [0]
func.func @top_k_guards_a_symbolic_length(%x: tensor<?xf32, #fuse.sizes<n>>) -> tensor<2xi64> {
  %y:2 = fuse.composite "top_k"(%x) {axis = 0, k = 2}
      : (tensor<?xf32, #fuse.sizes<n>>) -> (tensor<2xf32>, tensor<2xi64>)
  return %y#1 : tensor<2xi64>
}
