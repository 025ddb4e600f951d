// RUN: fusec-opt %s -split-input-file -fuse-check-graph -fuse-simplify -fuse-move-work | FileCheck %s

// With no step, the gather must not fault, nor the view be read.
// CHECK-LABEL: func.func @may_take_no_step
// CHECK-NEXT:    math.exp
// CHECK-NEXT:    fuse.loop
// CHECK:           fuse.gather
// CHECK-NEXT:      fuse.require
// CHECK-NEXT:      fuse.view
// CHECK-NEXT:      math.log
!xs = tensor<?xf32, #fuse.sizes<n>>
!s = tensor<f32>
func.func @may_take_no_step(%xs: !xs, %a: !s, %i: tensor<i64>) -> !s {
  %y = fuse.loop "t" to n (%a : !s) -> !s {
  ^bb0(%h: !s):
    %e = math.exp %a : !s
    %g = fuse.gather %xs[%i] : !xs[tensor<i64>] -> !s
    %first = fuse.view %xs () -> (0) : !xs -> !s
    %l = math.log %first : !s
    %sum = math.fma %h, %e, %g : !s
    %next = arith.addf %sum, %l : !s
    fuse.yield %next : !s
  }
  return %y : !s
}

// -----

// CHECK-LABEL: func.func @takes_a_step
// CHECK-NEXT:    fuse.gather
// CHECK-NEXT:    fuse.loop
!xs = tensor<?xf32, #fuse.sizes<n>>
!s = tensor<f32>
func.func @takes_a_step(%xs: !xs, %a: !s, %i: tensor<i64>) -> !s {
  %y = fuse.loop "t" to 7 (%a : !s) -> !s {
  ^bb0(%h: !s):
    %g = fuse.gather %xs[%i] : !xs[tensor<i64>] -> !s
    %next = arith.addf %h, %g : !s
    fuse.yield %next : !s
  }
  return %y : !s
}

// -----

// CHECK-LABEL: func.func @into_a_branch
// CHECK-NEXT:    math.log
// CHECK-NEXT:    fuse.if
// CHECK-NEXT:      math.exp
// CHECK-NEXT:      math.sin
!v = tensor<4xf32>
func.func @into_a_branch(%x: !v, %c: tensor<i1>) -> !v {
  %shared = math.log %x : !v
  %e = math.exp %shared : !v
  %s = math.sin %e : !v
  %y = fuse.if %c -> !v { fuse.yield %s : !v } else { fuse.yield %shared : !v }
  return %y : !v
}

// -----

// CHECK-LABEL: func.func @input_projection
// CHECK:         math.tanh {{.*}} : tensor<?x2x8xf32
// CHECK:         %[[ALL:.+]] = fuse.contract "tmk,kn->tmn"
// CHECK:         fuse.loop
// CHECK:           fuse.view %[[ALL]] {{.*}} -> (t,
// CHECK-NEXT:      fuse.contract "mk,kn->mn"
// CHECK-NOT:       fuse.contract
!xs = tensor<?x2x8xf32, #fuse.sizes<n>>
!h = tensor<2x8xf32>
!w = tensor<8x8xf32>
func.func @input_projection(%xs: !xs, %h0: !h, %w: !w, %u: !w) -> !h {
  %y = fuse.loop "t" to n (%h0 : !h) -> !h {
  ^bb0(%h: !h):
    %x = fuse.view %xs (i, j) -> (t, i, j) : !xs -> !h
    %a = math.tanh %x : !h
    %p = fuse.contract "mk,kn->mn" %a, %w : !h, !w -> !h
    %q = fuse.contract "mk,kn->mn" %h, %u : !h, !w -> !h
    %next = arith.addf %p, %q : !h
    fuse.yield %next : !h
  }
  return %y : !h
}
