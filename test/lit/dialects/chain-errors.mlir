// RUN: fusec-opt %s -split-input-file -verify-diagnostics

!t = tensor<4xf32>
func.func @arguments(%x: !t) {
  // expected-error @below {{body must take the operands' types and end in a fuse.yield of the results'}}
  %r = fuse.chain(%x) : (!t) -> !t {
  ^bb0(%y: !t, %z: !t):
    %a = fuse.kernel "a"(%y) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    %b = fuse.kernel "b"(%a) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    fuse.yield %b : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @results(%x: !t) {
  // expected-error @below {{body must take the operands' types and end in a fuse.yield of the results'}}
  %r = fuse.chain(%x) : (!t) -> !t {
  ^bb0(%y: !t):
    %a = fuse.kernel "a"(%y) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    %b = fuse.kernel "b"(%a) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    fuse.yield %a, %b : !t, !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @one_kernel(%x: !t) {
  // expected-error @below {{body must hold two or more kernels, and nothing else}}
  %r = fuse.chain(%x) : (!t) -> !t {
  ^bb0(%y: !t):
    %b = fuse.kernel "b"(%y) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    fuse.yield %b : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @loose_op(%x: !t) {
  // expected-error @below {{body must hold two or more kernels, and nothing else}}
  %r = fuse.chain(%x) : (!t) -> !t {
  ^bb0(%y: !t):
    %a = fuse.kernel "a"(%y) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    %b = fuse.kernel "b"(%a) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    %c = arith.negf %b : !t
    fuse.yield %c : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @yields_an_argument(%x: !t) {
  // expected-error @below {{must yield results of its kernels, and each only once}}
  %r:2 = fuse.chain(%x) : (!t) -> (!t, !t) {
  ^bb0(%y: !t):
    %a = fuse.kernel "a"(%y) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    %b = fuse.kernel "b"(%a) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    fuse.yield %b, %y : !t, !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @yields_twice(%x: !t) {
  // expected-error @below {{must yield results of its kernels, and each only once}}
  %r:2 = fuse.chain(%x) : (!t) -> (!t, !t) {
  ^bb0(%y: !t):
    %a = fuse.kernel "a"(%y) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    %b = fuse.kernel "b"(%a) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    fuse.yield %b, %b : !t, !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @unused_result(%x: !t) {
  // expected-error @below {{must read or yield each result of 'c'}}
  %r = fuse.chain(%x) : (!t) -> !t {
  ^bb0(%y: !t):
    %a = fuse.kernel "a"(%y) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    %b = fuse.kernel "b"(%a) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    %c = fuse.kernel "c"(%a) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    fuse.yield %b : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @bystander(%x: !t) {
  // expected-error @below {{must pass a value between 'c' and another of its kernels}}
  %r:2 = fuse.chain(%x) : (!t) -> (!t, !t) {
  ^bb0(%y: !t):
    %a = fuse.kernel "a"(%y) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    %b = fuse.kernel "b"(%a) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    %c = fuse.kernel "c"(%y) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    fuse.yield %b, %c : !t, !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @captures(%x: !t) {
  // expected-note @below {{required by region isolation constraints}}
  %r = fuse.chain(%x) : (!t) -> !t {
  ^bb0(%y: !t):
    // expected-error @below {{using value defined outside the region}}
    %a = fuse.kernel "a"(%x) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    %b = fuse.kernel "b"(%a) : (!t) -> !t { ^bb0(%in: !t): fuse.yield %in : !t }
    fuse.yield %b : !t
  }
  return
}
