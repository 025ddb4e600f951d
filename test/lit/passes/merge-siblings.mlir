// RUN: fusec-opt %s -fuse-merge-siblings | FileCheck %s

!x = tensor<5x8xf32>
!w = tensor<8x4xf32>
!y = tensor<5x4xf32>

// CHECK-LABEL: func.func @biases_stay_an_epilogue
// CHECK:         %[[W:.+]] = fuse.concat 1 {{.*}} -> tensor<8x10xf32>
// CHECK:         %[[SUMS:.+]] = fuse.contract "mk,kn->mn" %arg0, %[[W]]
// CHECK:         %[[B:.+]] = fuse.concat 0 {{.*}} -> tensor<10xf32>
// CHECK:         %[[ROWS:.+]] = fuse.view %[[B]]
// CHECK:         %[[Y:.+]] = arith.addf %[[SUMS]], %[[ROWS]]
// CHECK:         %[[Q:.+]] = fuse.view %[[Y]] (d0, d1) -> (d0, d1)
// CHECK:         %[[K:.+]] = fuse.view %[[Y]] (d0, d1) -> (d0, d1 + 4)
// CHECK:         fuse.contract "mq,mk->qk" %[[Q]], %[[K]]
func.func @biases_stay_an_epilogue(%x: !x) -> tensor<4x6xf32> {
  %wq = fuse.parameter "wq" : !w
  %q = fuse.contract "mk,kn->mn" %x, %wq : !x, !w -> !y
  %bq = fuse.parameter "bq" : tensor<4xf32>
  %rq = fuse.view %bq (i, j) -> (j) : tensor<4xf32> -> !y
  %q1 = arith.addf %q, %rq : !y
  %wk = fuse.parameter "wk" : tensor<8x6xf32>
  %k = fuse.contract "mk,kn->mn" %x, %wk : !x, tensor<8x6xf32> -> tensor<5x6xf32>
  %bk = fuse.parameter "bk" : tensor<6xf32>
  %rk = fuse.view %bk (i, j) -> (j) : tensor<6xf32> -> tensor<5x6xf32>
  %k1 = arith.addf %k, %rk : tensor<5x6xf32>
  %s = fuse.contract "mq,mk->qk" %q1, %k1 : !y, tensor<5x6xf32> -> tensor<4x6xf32>
  return %s : tensor<4x6xf32>
}

// The levels are joined as they are stored, and each scale goes to its own columns.
// CHECK-LABEL: func.func @quantised_weights_stay_quantised
// CHECK:         %[[LEVELS:.+]] = fuse.concat 0 {{.*}} -> tensor<8x8xi8>
// CHECK:         fuse.view %[[LEVELS]] (d0, d1) -> (d1, d0)
// CHECK:         arith.sitofp
// CHECK:         %[[SCALES:.+]] = fuse.concat 0 {{.*}} -> tensor<8xf32>
// CHECK:         fuse.view %[[SCALES]] (d0, d1) -> (d1)
// CHECK:         fuse.contract "mk,kn->mn"
// CHECK-NOT:     fuse.contract "mk,kn->mn"
// CHECK:         return
func.func @quantised_weights_stay_quantised(%x: !x) -> tensor<4x4xf32> {
  %la = fuse.parameter "la" : tensor<4x8xi8>
  %ta = fuse.view %la (k, n) -> (n, k) : tensor<4x8xi8> -> tensor<8x4xi8>
  %fa = arith.sitofp %ta : tensor<8x4xi8> to !w
  %sa = arith.constant dense<0.5> : tensor<f32>
  %va = fuse.view %sa (k, n) -> () : tensor<f32> -> !w
  %wa = arith.mulf %fa, %va : !w
  %a = fuse.contract "mk,kn->mn" %x, %wa : !x, !w -> !y
  %lb = fuse.parameter "lb" : tensor<4x8xi8>
  %tb = fuse.view %lb (k, n) -> (n, k) : tensor<4x8xi8> -> tensor<8x4xi8>
  %fb = arith.sitofp %tb : tensor<8x4xi8> to !w
  %sb = arith.constant dense<0.25> : tensor<f32>
  %vb = fuse.view %sb (k, n) -> () : tensor<f32> -> !w
  %wb = arith.mulf %fb, %vb : !w
  %b = fuse.contract "mk,kn->mn" %x, %wb : !x, !w -> !y
  %s = fuse.contract "mq,mk->qk" %a, %b : !y, !y -> tensor<4x4xf32>
  return %s : tensor<4x4xf32>
}

// CHECK-LABEL: func.func @a_gate_keeps_its_epilogue
// CHECK-NOT:     fuse.concat
func.func @a_gate_keeps_its_epilogue(%x: !x) -> !y {
  %wa = fuse.parameter "wa" : !w
  %wb = fuse.parameter "wb" : !w
  %a = fuse.contract "mk,kn->mn" %x, %wa : !x, !w -> !y
  %b = fuse.contract "mk,kn->mn" %x, %wb : !x, !w -> !y
  %y = arith.mulf %a, %b : !y
  return %y : !y
}

// CHECK-LABEL: func.func @a_gate_before_a_reduction_has_none
// CHECK:         fuse.concat
func.func @a_gate_before_a_reduction_has_none(%x: !x) -> tensor<5xf32> {
  %wa = fuse.parameter "wa" : !w
  %wb = fuse.parameter "wb" : !w
  %a = fuse.contract "mk,kn->mn" %x, %wa : !x, !w -> !y
  %b = fuse.contract "mk,kn->mn" %x, %wb : !x, !w -> !y
  %y = arith.mulf %a, %b : !y
  %m = fuse.reduce max %y [1] : !y -> tensor<5xf32>
  return %m : tensor<5xf32>
}

// One weight changes, one is quantised, one is another matmul's too, and one result is returned.
// CHECK-LABEL: func.func @unlike_siblings_stay_apart
// CHECK-NOT:     fuse.concat 1
// CHECK:         return
func.func @unlike_siblings_stay_apart(%x: !x, %other: !x, %given: !w) -> (tensor<25x4xf32>, !y) {
  %plain = fuse.parameter "plain" : !w
  %levels = fuse.parameter "levels" : tensor<8x4xi8>
  %floats = arith.sitofp %levels : tensor<8x4xi8> to !w
  %shared = fuse.parameter "shared" : !w
  %last = fuse.parameter "last" : !w
  %a = fuse.contract "mk,kn->mn" %x, %plain : !x, !w -> !y
  %b = fuse.contract "mk,kn->mn" %x, %given : !x, !w -> !y
  %c = fuse.contract "mk,kn->mn" %x, %floats : !x, !w -> !y
  %d = fuse.contract "mk,kn->mn" %x, %shared : !x, !w -> !y
  %e = fuse.contract "mk,kn->mn" %x, %last : !x, !w -> !y
  %f = fuse.contract "mk,kn->mn" %other, %shared : !x, !w -> !y
  %all = fuse.concat 0 %a, %b, %c, %d, %f : !y, !y, !y, !y, !y -> tensor<25x4xf32>
  return %all, %e : tensor<25x4xf32>, !y
}
