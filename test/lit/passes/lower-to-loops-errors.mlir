// RUN: fusec-opt %s -split-input-file -verify-diagnostics -fusec-fuse -fusec-lower

!v = tensor<4xf32>
func.func @loop(%x: !v) -> !v {
  // expected-error @below {{'fuse.loop' needs fusec's own runtime}}
  %y = fuse.loop "t" to 3 (%x : !v) -> !v {
  ^bb0(%h: !v):
    %next = math.exp %h : !v
    fuse.yield %next : !v
  }
  return %y : !v
}

// -----

!v = tensor<4xf32>
func.func @branch(%x: !v, %c: tensor<i1>) -> !v {
  %e = math.exp %x : !v
  // expected-error @below {{'fuse.if' needs fusec's own runtime}}
  %y = fuse.if %c -> !v { fuse.yield %e : !v } else { fuse.yield %x : !v }
  return %y : !v
}

// -----

func.func @read(%count: tensor<i64>) -> tensor<i64> {
  // expected-error @below {{'fuse.read_sizes' needs fusec's own runtime}}
  fuse.read_sizes ["k"] = %count : tensor<i64>
  %y = fuse.iota () -> (2 * k) : tensor<i64>
  return %y : tensor<i64>
}

// -----

func.func @seed() -> tensor<i64> {
  // expected-error @below {{'fuse.seed' needs fusec's own runtime}}
  %y = fuse.seed : tensor<i64>
  return %y : tensor<i64>
}
