// RUN: fusec-opt %s -split-input-file -fuse-check-graph -fuse-simplify -fuse-localize \
// RUN:   -fuse-merge-siblings -fuse-pack-weights -fuse-kernels -fuse-hoist-kernels | FileCheck %s

// Only the kernel that uses the symbol waits for it, and for what is required of it. The exp stays
// with the sum, though it is written after the read.
// CHECK-LABEL: func.func @size_from_data
// CHECK-NEXT:    fuse.kernel
// CHECK-DAG:       fuse.reduce
// CHECK-DAG:       math.exp
// CHECK:         fuse.read_sizes ["k"]
// CHECK-NEXT:    fuse.require
// CHECK-NEXT:    fuse.kernel
// CHECK-SAME:      reasons = [#fuse.reason<size_from_data>]
// CHECK-NOT:     fuse.kernel
!v = tensor<64xf32>
!k = tensor<?xf32, #fuse.sizes<k>>
func.func @size_from_data(%x: !v) -> (!v, !k) {
  %a = math.absf %x : !v
  %i = arith.fptosi %a : !v to tensor<64xi64>
  %count = fuse.reduce sum %i [0] : tensor<64xi64> -> tensor<i64>
  fuse.read_sizes ["k"] = %count : tensor<i64>
  %e = math.exp %a : !v
  %kept = fuse.view %a (i) -> (i) : !v -> !k
  %l = math.log %kept : !k
  return %e, %l : !v, !k
}

// -----

// Both branches read one packed copy of the weights. A view from outside fuses like a local one.
// CHECK-LABEL: func.func @shared_weights
// CHECK-NEXT:    %[[PACKED:.+]] = fuse.kernel "pack_
// CHECK-NOT:     fuse.kernel
// CHECK:         fuse.if
// CHECK-NEXT:      fuse.kernel "matmul_{{.}}"(%{{.+}}, %[[PACKED]])
// CHECK-NOT:       fuse.kernel
// CHECK:         } else {
// CHECK-NEXT:      fuse.kernel "matmul_{{.}}"({{.*}}%[[PACKED]]{{[,)]}}
// CHECK-NOT:       fuse.kernel
!x = tensor<32x32xf32>
func.func @shared_weights(%c: tensor<i1>, %x: !x, %w: !x {fuse.frozen}) -> !x {
  %turned = fuse.view %x (i, j) -> (j, i) : !x -> !x
  %y = fuse.if %c -> !x {
    %a = fuse.contract "mk,kn->mn" %turned, %w : !x, !x -> !x
    fuse.yield %a : !x
  } else {
    %b = fuse.contract "mk,kn->mn" %x, %w : !x, !x -> !x
    fuse.yield %b : !x
  }
  return %y : !x
}

// -----

// Work on weights leaves a branch, unless it may fault. A seed is no weight.
// CHECK-LABEL: func.func @what_stays
// CHECK:         math.exp
// CHECK:         fuse.if
// CHECK:           fuse.gather
// CHECK:           arith.sitofp
// CHECK:         } else {
!v = tensor<64xf32>
!i = tensor<64xi64>
func.func @what_stays(%c: tensor<i1>, %w: !v {fuse.frozen}, %i: !i {fuse.frozen}) -> (!v, !v, tensor<f32>) {
  %r:3 = fuse.if %c -> !v, !v, tensor<f32> {
    %e = math.exp %w : !v
    %zeros = arith.constant dense<0.0> : !v
    %g = fuse.gather %zeros[%i] : !v[!i] -> !v
    %seed = fuse.seed : tensor<i64>
    %f = arith.sitofp %seed : tensor<i64> to tensor<f32>
    fuse.yield %e, %g, %f : !v, !v, tensor<f32>
  } else {
    %one = arith.constant dense<1.0> : tensor<f32>
    fuse.yield %w, %w, %one : !v, !v, tensor<f32>
  }
  return %r#0, %r#1, %r#2 : !v, !v, tensor<f32>
}

// -----

// The bias of the second matmul needs a symbol that is bound after the first.
// CHECK-LABEL: func.func @siblings_across_a_read
// CHECK:         fuse.read_sizes
// CHECK:         + k)
!x = tensor<32x32xf32>
func.func @siblings_across_a_read(%x: !x, %u: !x {fuse.frozen}, %w: !x {fuse.frozen},
                                  %biases: tensor<64xf32>, %count: tensor<i64>) -> !x {
  %a = fuse.contract "mk,kn->mn" %x, %u : !x, !x -> !x
  %b = fuse.contract "mk,kn->mn" %x, %w : !x, !x -> !x
  fuse.read_sizes ["k"] = %count : tensor<i64>
  %bias = fuse.view %biases (i, j) -> (j + k) : tensor<64xf32> -> !x
  %p = arith.addf %a, %bias : !x
  %q = arith.addf %b, %bias : !x
  %y = fuse.contract "mk,kn->mn" %p, %q : !x, !x -> !x
  return %y : !x
}

// -----

// An operand that is no weight, but the same in every step, is packed before the loop.
// CHECK-LABEL: func.func @invariant_operand
// CHECK-NEXT:    fuse.kernel "pack_
// CHECK:         fuse.loop
// CHECK-NOT:       fuse.kernel "pack_
!x = tensor<32x32xf32>
func.func @invariant_operand(%x: !x, %keys: !x) -> !x {
  %y = fuse.loop "t" to 9 (%x : !x) -> !x {
  ^bb0(%h: !x):
    %next = fuse.contract "mk,kn->mn" %h, %keys : !x, !x -> !x
    fuse.yield %next : !x
  }
  return %y : !x
}
