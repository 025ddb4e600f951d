// RUN: fusec-opt %s -split-input-file -fuse-check-graph -fuse-simplify -fuse-check-graph | FileCheck %s

// CHECK-LABEL: func.func @constant_condition
// CHECK-SAME:    (%[[A:.+]]: tensor<2xf32>, %{{.+}}: tensor<3xf32>) -> tensor<2xf32>
// CHECK-NEXT:    %[[E:.+]] = math.exp %[[A]]
// CHECK-NEXT:    return %[[E]]
!m = tensor<?xf32, #fuse.sizes<m>>
func.func @constant_condition(%a: tensor<2xf32>, %b: tensor<3xf32>) -> !m {
  %true = arith.constant dense<true> : tensor<i1>
  %y = fuse.if %true binds ["m"] -> !m {
    %e = math.exp %a : tensor<2xf32>
    fuse.yield %e : tensor<2xf32>
  } else {
    fuse.yield %b : tensor<3xf32>
  }
  return %y : !m
}

// -----

// The bound becomes a requirement.
// CHECK-LABEL: func.func @read_of_a_size
// CHECK-NOT:     fuse.symbols
// CHECK-NEXT:    fuse.require n + 1 le 9
// CHECK-NEXT:    fuse.iota {{.*}} #fuse.sizes<n + 1>
!k = tensor<?xi64, #fuse.sizes<k>>
func.func @read_of_a_size(%x: tensor<?xf32, #fuse.sizes<n>>) -> !k
    attributes {fuse.symbols = #fuse.symbols<k from 0 to 9>} {
  %n = fuse.iota () -> (n + 1) : tensor<i64>
  fuse.read_sizes ["k"] = %n : tensor<i64>
  %i = fuse.iota (i) -> (i) : !k
  return %i : !k
}

// -----

// A size that would be negative stays an error of the call.
// CHECK-LABEL: func.func @read_of_an_unfit_size
// CHECK:         fuse.read_sizes ["k"]
!k = tensor<?xi64, #fuse.sizes<k - 5>>
func.func @read_of_an_unfit_size() -> !k {
  %two = arith.constant dense<2> : tensor<i64>
  fuse.read_sizes ["k"] = %two : tensor<i64>
  %i = fuse.iota (i) -> (i) : !k
  return %i : !k
}

// -----

// A read in a branch does not serve what follows the branch.
// CHECK-LABEL: func.func @repeated_reads
// CHECK:         fuse.if
// CHECK:           fuse.read_sizes ["inner"]
// CHECK:         fuse.read_sizes ["j"]
// CHECK-NOT:     fuse.read_sizes
// CHECK:         fuse.iota () -> ({{j \* 2|2 \* j}})
!s = tensor<i64>
func.func @repeated_reads(%count: !s, %c: tensor<i1>) -> (!s, !s) {
  %y = fuse.if %c -> !s {
    fuse.read_sizes ["inner"] = %count : !s
    %i = fuse.iota () -> (inner) : !s
    fuse.yield %i : !s
  } else {
    fuse.yield %count : !s
  }
  fuse.read_sizes ["j"] = %count : !s
  %list = fuse.view %count (i) -> () : !s -> tensor<1xi64>
  fuse.read_sizes ["k"] = %list : tensor<1xi64>
  %sum = fuse.iota () -> (j + k) : !s
  return %y, %sum : !s, !s
}

// -----

// %idle feeds only itself, %same never changes, and the condition is always true.
// CHECK-LABEL: func.func @carried_values
// CHECK-SAME:    (%[[A:.+]]: tensor<4xf32>, %[[B:.+]]: tensor<4xf32>)
// CHECK-NEXT:    fuse.loop "t" to 5 (%[[A]] : tensor<4xf32>) -> tensor<4xf32>, tensor<5x4xf32> {
// CHECK-NEXT:    ^bb0(%[[H:.+]]: tensor<4xf32>):
// CHECK-NEXT:      %[[NEXT:.+]] = arith.addf %[[H]], %[[B]]
// CHECK-NEXT:      fuse.yield %[[NEXT]], %[[NEXT]]
!v = tensor<4xf32>
!all = tensor<?x4xf32, #fuse.sizes<steps>>
func.func @carried_values(%a: !v, %b: !v) -> (!v, !all) {
  %true = arith.constant dense<true> : tensor<i1>
  %r:5 = fuse.loop "t" to 5 while %true (%a, %a, %b : !v, !v, !v) binds ["steps"]
      -> !v, !v, !v, !all, !all {
  ^bb0(%h: !v, %idle: !v, %same: !v):
    %next = arith.addf %h, %same : !v
    %spin = math.exp %idle : !v
    fuse.yield %true, %next, %spin, %same, %spin, %next : tensor<i1>, !v, !v, !v, !v, !v
  }
  return %r#0, %r#4 : !v, !all
}

// -----

// A result that only gives a symbol its value stays.
// CHECK-LABEL: func.func @needed_for_a_size
// CHECK-NEXT:    fuse.if %{{.+}} binds ["m"] -> tensor<?xf32, #fuse.sizes<m>> {
// CHECK-NOT:     fuse.loop
// CHECK-NOT:     fuse.read_sizes
!m = tensor<?xf32, #fuse.sizes<m>>
func.func @needed_for_a_size(%c: tensor<i1>, %a: tensor<2xf32>, %b: tensor<3xf32>) -> tensor<i64> {
  %unused, %y = fuse.if %c binds ["m"] -> tensor<2xf32>, !m {
    %e = math.exp %a : tensor<2xf32>
    fuse.yield %e, %a : tensor<2xf32>, tensor<2xf32>
  } else {
    fuse.yield %a, %b : tensor<2xf32>, tensor<3xf32>
  }
  %size = fuse.iota () -> (m) : tensor<i64>
  fuse.read_sizes ["k"] = %size : tensor<i64>
  %all = fuse.loop "t" to k -> tensor<?x2xf32, #fuse.sizes<k>> { fuse.yield %a : tensor<2xf32> }
  return %size : tensor<i64>
}

// -----

// CHECK-LABEL: func.func @gather_by_the_counter
// CHECK:         fuse.view %{{.+}} () -> (t)
// CHECK:         fuse.gather
!xs = tensor<?xf32, #fuse.sizes<n>>
!s = tensor<f32>
func.func @gather_by_the_counter(%xs: !xs) -> (!xs, !xs) {
  %r:2 = fuse.loop "t" to n -> !xs, !xs {
    %t = fuse.iota () -> (t) : tensor<i64>
    %x = fuse.gather %xs[%t] : !xs[tensor<i64>] -> !s
    %u = fuse.iota () -> (t + 1) : tensor<i64>
    %y = fuse.gather %xs[%u] : !xs[tensor<i64>] -> !s
    fuse.yield %x, %y : !s, !s
  }
  return %r#0, %r#1 : !xs, !xs
}

// -----

// CHECK-LABEL: func.func @no_step_and_one_step
// CHECK-NOT:     fuse.loop
// CHECK:         fuse.concat
// CHECK:         return {{.*}} : tensor<2xf32>, tensor<4xf32>
!v = tensor<2xf32>
func.func @no_step_and_one_step(%a: !v) -> (!v, tensor<?xf32, #fuse.sizes<r>>) {
  %none = fuse.loop "t" to 0 (%a : !v) -> !v {
  ^bb0(%h: !v):
    %e = math.exp %h : !v
    fuse.yield %e : !v
  }
  %one = fuse.loop "u" to 1 (%a : !v) binds ["p", "r"] -> tensor<?xf32, #fuse.sizes<r>> {
  ^bb0(%h: tensor<?xf32, #fuse.sizes<p>>):
    %more = fuse.concat 0 %h, %a : tensor<?xf32, #fuse.sizes<p>>, !v -> tensor<?xf32, #fuse.sizes<p + 2>>
    fuse.yield %more : tensor<?xf32, #fuse.sizes<p + 2>>
  }
  return %none, %one : !v, tensor<?xf32, #fuse.sizes<r>>
}
