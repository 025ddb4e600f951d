// RUN: fusec-opt %s -split-input-file -verify-diagnostics -fuse-pack-weights=cpu=x86-64-v3 \
// RUN:   -fuse-kernels | FileCheck %s

// CHECK-LABEL: func.func @parts_that_meet_share_an_epilogue
// CHECK:         fuse.kernel "pack_0"
// CHECK:         fuse.kernel "matmul
// CHECK:           fuse.contract {{.*}} {fuse.column_parts = array<i64: 2, 20>} {{.*}} -> tensor<3x64xf32>
// CHECK-NOT:     fuse.kernel
// CHECK:           math.tanh
func.func @parts_that_meet_share_an_epilogue(%start: tensor<3x20xf32>) -> tensor<3x20xf32> {
  %last = fuse.loop "t" to 9 (%start : tensor<3x20xf32>) -> tensor<3x20xf32> {
  ^bb0(%h: tensor<3x20xf32>):
    %w = fuse.parameter "w" : tensor<20x40xf32>
    %s = fuse.contract "mk,kn->mn" %h, %w : tensor<3x20xf32>, tensor<20x40xf32> -> tensor<3x40xf32>
    %a = fuse.view %s (i, j) -> (i, j) : tensor<3x40xf32> -> tensor<3x20xf32>
    %b = fuse.view %s (i, j) -> (i, j + 20) : tensor<3x40xf32> -> tensor<3x20xf32>
    %gate = math.tanh %b : tensor<3x20xf32>
    %next = arith.mulf %a, %gate : tensor<3x20xf32>
    fuse.yield %next : tensor<3x20xf32>
  }
  return %last : tensor<3x20xf32>
}

// -----

// CHECK-LABEL: func.func @parts_that_stay_apart_keep_their_order
// CHECK-NOT:     fuse.column_parts
func.func @parts_that_stay_apart_keep_their_order(%start: tensor<3x20xf32>) -> tensor<9x3x20xf32> {
  %last, %all = fuse.loop "t" to 9 (%start : tensor<3x20xf32>) -> tensor<3x20xf32>, tensor<9x3x20xf32> {
  ^bb0(%h: tensor<3x20xf32>):
    %w = fuse.parameter "w" : tensor<20x40xf32>
    %s = fuse.contract "mk,kn->mn" %h, %w : tensor<3x20xf32>, tensor<20x40xf32> -> tensor<3x40xf32>
    %a = fuse.view %s (i, j) -> (i, j) : tensor<3x40xf32> -> tensor<3x20xf32>
    %b = fuse.view %s (i, j) -> (i, j + 20) : tensor<3x40xf32> -> tensor<3x20xf32>
    %next = math.tanh %a : tensor<3x20xf32>
    %shown = math.exp %b : tensor<3x20xf32>
    fuse.yield %next, %shown : tensor<3x20xf32>, tensor<3x20xf32>
  }
  return %all : tensor<9x3x20xf32>
}

// -----

func.func @too_few_columns(%x: tensor<2x3xf32>, %w: tensor<3x40xf32>) {
  // expected-error @below {{fuse.column_parts gives the count and the width of the parts}}
  %s = fuse.contract "mk,kn->mn" %x, %w {fuse.column_parts = array<i64: 2, 20>}
      : tensor<2x3xf32>, tensor<3x40xf32> -> tensor<2x40xf32>
  return
}
