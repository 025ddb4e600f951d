// RUN: fusec-opt %s -split-input-file -verify-diagnostics -fuse-expand-math

func.func @float_type(%x: f80) {
  // expected-error @below {{computes in 'f80'; use f64, f32, f16, bf16 or integers of up to 64 bits}}
  %y = math.exp %x : f80
  return
}

// -----

func.func @integer_type(%n: i128) {
  // expected-error @below {{computes in 'i128'}}
  %m = arith.divsi %n, %n : i128
  return
}

// -----

func.func @two_axes(%x: vector<2x2xf32>) {
  // expected-error @below {{computes in 'vector<2x2xf32>'; use vectors with one axis}}
  %y = math.sin %x : vector<2x2xf32>
  return
}

// -----

func.func @sparse_constant() {
  // expected-error @below {{must list its elements; write them as dense<...>}}
  %x = arith.constant sparse<[[0]], [1.0]> : vector<2xf16>
  return
}

// -----

func.func @scaling(%x: f16) {
  // expected-error @below {{is not supported; write the scaling and the cast as separate ops}}
  %y = arith.scaling_extf %x, %x : f16, f16 to f32
  return
}

// -----

func.func @rounding_mode(%x: f64) {
  // expected-error @below {{can only round to nearest even; remove the rounding mode}}
  %y = arith.truncf %x upward : f64 to f32
  return
}

// -----

// expected-error @below {{cannot hold the branches that its math needs; lower it to blocks first}}
module {
  %x = arith.constant 1.0 : f32
  %y = math.sin %x : f32
}
