// RUN: fusec-opt %s -split-input-file -verify-diagnostics

func.func @too_few_symbols(%x: tensor<2xi64>) {
  // expected-error @below {{needs one symbol for each of its 2 elements, got 1}}
  fuse.read_sizes ["k"] = %x : tensor<2xi64>
  return
}

// -----

func.func @branches_differ(%c: tensor<i1>, %a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{a size that differs between them needs a symbol of binds}}
  %y = fuse.if %c -> tensor<2xf32> {
    fuse.yield %a : tensor<2xf32>
  } else {
    fuse.yield %b : tensor<3xf32>
  }
  return
}

// -----

!m = tensor<?xf32, #fuse.sizes<m>>
func.func @one_symbol_for_two_sizes(%c: tensor<i1>, %a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{branches must end in a fuse.yield of the results' types}}
  %y, %z = fuse.if %c binds ["m"] -> !m, !m {
    fuse.yield %a, %a : tensor<2xf32>, tensor<2xf32>
  } else {
    fuse.yield %a, %b : tensor<2xf32>, tensor<3xf32>
  }
  return
}

// -----

func.func @symbol_without_a_place(%c: tensor<i1>, %a: tensor<2xf32>) {
  // expected-error @below {{binds 'm', which is no size of a value that it gives}}
  %y = fuse.if %c binds ["m"] -> tensor<2xf32> {
    fuse.yield %a : tensor<2xf32>
  } else {
    fuse.yield %a : tensor<2xf32>
  }
  return
}

// -----

!v = tensor<2xf32>
func.func @no_end(%a: !v) {
  // expected-error @below {{needs one limit, a condition, or both}}
  %y = fuse.loop "t" (%a : !v) -> !v {
  ^bb0(%h: !v):
    fuse.yield %h : !v
  }
  return
}

// -----

!v = tensor<2xf32>
func.func @no_next_condition(%c: tensor<i1>, %a: !v) {
  // expected-error @below {{body must end in a fuse.yield of the next condition}}
  %y = fuse.loop "t" while %c (%a : !v) -> !v {
  ^bb0(%h: !v):
    fuse.yield %h : !v
  }
  return
}

// -----

!v = tensor<2xf32>
func.func @growth_without_a_symbol(%a: !v) {
  // expected-error @below {{a size that changes needs a symbol of binds}}
  %y = fuse.loop "t" to 3 (%a : !v) -> !v {
  ^bb0(%h: !v):
    %more = fuse.concat 0 %h, %a : !v, !v -> tensor<4xf32>
    fuse.yield %more : tensor<4xf32>
  }
  return
}

// -----

!v = tensor<2xf32>
func.func @short_stack(%a: !v) {
  // expected-error @below {{along a first axis whose size is the limit}}
  %y = fuse.loop "t" to 3 -> tensor<2x2xf32> {
    fuse.yield %a : !v
  }
  return
}

// -----

!v = tensor<2xf32>
func.func @stack_of_unknown_steps(%c: tensor<i1>, %a: !v) {
  // expected-error @below {{along a first axis whose size is one symbol of binds}}
  %y = fuse.loop "t" to 3 while %c -> tensor<3x2xf32> {
    fuse.yield %c, %a : tensor<i1>, !v
  }
  return
}
