// RUN: fusec-opt %s -split-input-file -verify-diagnostics -fuse-infer-sizes -fuse-check-graph \
// RUN:   | FileCheck %s

// A counter is declared, so `xs[t]` needs no check. What a branch requires covers no other.
// CHECK-LABEL: func.func @requirements
// CHECK-SAME:    #fuse.symbols<t below n>
// CHECK-NEXT:    fuse.loop
// CHECK-NEXT:      fuse.view
// CHECK-NEXT:      fuse.if
// CHECK-NEXT:        fuse.require
// CHECK:           } else {
// CHECK-NEXT:        fuse.require
!xs = tensor<?xf32, #fuse.sizes<n>>
!s = tensor<f32>
func.func @requirements(%xs: !xs, %c: tensor<i1>) -> !xs {
  %all = fuse.loop "t" to n -> !xs {
    %x = fuse.view %xs () -> (t) : !xs -> !s
    %y = fuse.if %c -> !s {
      %a = fuse.view %xs () -> (t + 1) : !xs -> !s
      fuse.yield %a : !s
    } else {
      %b = fuse.view %xs () -> (t + 1) : !xs -> !s
      fuse.yield %b : !s
    }
    fuse.yield %y : !s
  }
  return %all : !xs
}

// -----

// CHECK-LABEL: func.func @bare_sizes
// CHECK:         fuse.loop {{.*}} -> tensor<?xf32, #fuse.sizes<s0>>, tensor<3x?xf32, #fuse.sizes<s0>>
// CHECK:         fuse.if {{.*}} -> tensor<?xf32, #fuse.sizes<s0>>
!v = tensor<?xf32>
func.func @bare_sizes(%x: !v, %z: !v, %c: tensor<i1>) -> (!v, tensor<?x?xf32>) {
  %last, %all = fuse.loop "t" to 3 (%x : !v) -> !v, tensor<?x?xf32> {
  ^bb0(%h: !v):
    %e = math.exp %h : !v
    fuse.yield %e, %h : !v, !v
  }
  %y = fuse.if %c -> !v { fuse.yield %last : !v } else { fuse.yield %z : !v }
  return %y, %all : !v, tensor<?x?xf32>
}

// -----

func.func @before_its_read(%count: tensor<i64>) {
  // expected-error @below {{the size 'k' has no value here; it is bound by}}
  %i = fuse.iota () -> (k) : tensor<i64>
  fuse.read_sizes ["k"] = %count : tensor<i64>
  return
}

// -----

func.func @counter_after_its_loop(%x: tensor<f32>) {
  %all = fuse.loop "t" to 3 -> tensor<3xf32> { fuse.yield %x : tensor<f32> }
  // expected-error @below {{the size 't' has no value here}}
  %i = fuse.iota () -> (t) : tensor<i64>
  return
}

// -----

func.func @stack_of_changing_sizes() {
  // expected-error @below {{the size 't' has no value here}}
  %all = fuse.loop "t" to 3 -> tensor<3x?xi64, #fuse.sizes<t>> {
    %i = fuse.iota (i) -> (i) : tensor<?xi64, #fuse.sizes<t>>
    fuse.yield %i : tensor<?xi64, #fuse.sizes<t>>
  }
  return
}

// -----

// expected-error @below {{the size 'k' has no value here}}
func.func @size_of_an_argument(%x: tensor<?xf32, #fuse.sizes<k>>, %count: tensor<i64>) {
  fuse.read_sizes ["k"] = %count : tensor<i64>
  return
}

// -----

func.func @twice(%count: tensor<i64>) {
  fuse.read_sizes ["k"] = %count : tensor<i64>
  // expected-error @below {{the size 'k' is bound already}}
  fuse.read_sizes ["k"] = %count : tensor<i64>
  return
}

// -----

func.func @cycle(%counts: tensor<2xi64>)
    attributes {fuse.symbols = #fuse.symbols<j below k, k below j>} {
  // expected-error @below {{the size 'j' is declared below 'k', which has no value yet}}
  fuse.read_sizes ["j", "k"] = %counts : tensor<2xi64>
  return
}

// -----

// expected-error @below {{the size 'm' has a 'below' bound, but no op binds it}}
func.func @input_below(%x: tensor<?x?xf32, #fuse.sizes<m, n>>)
    attributes {fuse.symbols = #fuse.symbols<m below n>} {
  return
}

// -----

func.func @in_a_kernel(%count: tensor<i64>) {
  %y = fuse.kernel "k"(%count) : (tensor<i64>) -> tensor<i64> {
  ^bb0(%in: tensor<i64>):
    // expected-error @below {{cannot be part of a kernel}}
    fuse.read_sizes ["k"] = %in : tensor<i64>
    fuse.yield %in : tensor<i64>
  }
  return
}
