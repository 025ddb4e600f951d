// RUN: fusec-opt %s -split-input-file -verify-diagnostics

func.func @view_results(%x: tensor<2x3xf32>) {
  // expected-error @below {{map must give one index for each of the source's 2 axes, got 1}}
  %v = fuse.view %x (i) -> (i) : tensor<2x3xf32> -> tensor<2xf32>
  return
}

// -----

func.func @view_rank(%x: tensor<2x3xf32>) {
  // expected-error @below {{map must take one index for each of the result's 1 axes, got 2}}
  %v = fuse.view %x (i, j) -> (i, j) : tensor<2x3xf32> -> tensor<2xf32>
  return
}

// -----

func.func @iota_results() {
  // expected-error @below {{map must give one expression, got 2}}
  %i = fuse.iota (i) -> (i, i) : tensor<2xi64>
  return
}

// -----

func.func @index_named_twice() {
  // expected-error @below {{the index 'i' is named twice}}
  %i = fuse.iota (i, i) -> (i) : tensor<2x2xi64>
  return
}

// -----

func.func @zero_divisor() {
  // expected-error @below {{a divisor must be a positive size, got 0}}
  %i = fuse.iota (i) -> (i floordiv 0) : tensor<2xi64>
  return
}

// -----

func.func @index_as_divisor() {
  // expected-error @below {{a divisor must be a positive size, got d0}}
  %i = fuse.iota (i) -> (7 mod i) : tensor<2xi64>
  return
}

// -----

func.func @no_operand() {
  // expected-error @below {{expected a number, an index or a size symbol}}
  %i = fuse.iota (i) -> (i + *) : tensor<2xi64>
  return
}

// -----

func.func @huge_number() {
  // expected-error @below {{the number does not fit in 64 bits}}
  %i = fuse.iota (i) -> (99999999999999999999) : tensor<2xi64>
  return
}

// -----

func.func @overflow() {
  // expected-error @below {{the expression does not fit in 64 bits}}
  %i = fuse.iota (i) -> (i * 4611686018427387904 * 4) : tensor<2xi64>
  return
}

// -----

func.func @deep() {
  // expected-error @below {{the expression is nested too deeply}}
  %i = fuse.iota (i) -> (((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((i))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))))) : tensor<2xi64>
  return
}

// -----

func.func @relation() {
  // expected-error @below {{expected 'eq', 'ne', 'lt' or 'le'}}
  fuse.require n gt 1, ""
  return
}

// -----

func.func @reduce_axes(%x: tensor<2x3xf32>) {
  // expected-error @below {{axes must increase and lie below the rank, 2, got [1, 0]}}
  %r = fuse.reduce sum %x [1, 0] : tensor<2x3xf32> -> tensor<f32>
  return
}

// -----

// expected-error @below {{fuse.frozen takes no value, and needs an argument of constant sizes}}
func.func @frozen_and_updated(%x: tensor<2xf32> {fuse.frozen}) -> (tensor<2xf32> {fuse.into = 0}) {
  return %x : tensor<2xf32>
}

// -----

func.func @scan_axis(%x: tensor<2x3xf32>) {
  // expected-error @below {{axis must lie below the rank, 2, got 2}}
  %r = fuse.scan sum %x [2] : tensor<2x3xf32>
  return
}

// -----

func.func @sort_axis(%x: tensor<2x3xf32>) {
  // expected-error @below {{axis must lie below the rank, 2, got 2}}
  %r = fuse.sort %x [2] : tensor<2x3xf32> -> tensor<2x3xi64>
  return
}

// -----

func.func @sort_unsigned(%x: tensor<3xf32>) {
  // expected-error @below {{'unsigned' is for integers}}
  %r = fuse.sort unsigned %x [0] : tensor<3xf32> -> tensor<3xi64>
  return
}

// -----

func.func @reduce_result(%x: tensor<2x3xf32>) {
  // expected-error @below {{result must have sizes [2], got [3]}}
  %r = fuse.reduce sum %x [1] : tensor<2x3xf32> -> tensor<3xf32>
  return
}

// -----

func.func @reduce_unsigned(%x: tensor<2x3xf32>) {
  // expected-error @below {{umax and umin are for integers}}
  %r = fuse.reduce umax %x [1] : tensor<2x3xf32> -> tensor<2xf32>
  return
}

// -----

func.func @equation(%x: tensor<2x3xf32>) {
  // expected-error @below {{equation must look like}}
  %c = fuse.contract "ab" %x, %x : tensor<2x3xf32>, tensor<2x3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @skip_zeros(%x: tensor<2x3xi32>) {
  // expected-error @below {{is for a fuse.contract of floats}}
  %c = fuse.contract "ab,ab->a" %x, %x {fuse.skip_zeros} : tensor<2x3xi32>, tensor<2x3xi32> -> tensor<2xi32>
  return
}

// -----

func.func @keep_packed(%x: tensor<2x3xf32>) {
  // expected-error @below {{fuse.keep_packed lists operands of a fuse.contract}}
  %c = fuse.contract "ab,ab->a" %x, %x {fuse.keep_packed = array<i64: 2>} : tensor<2x3xf32>, tensor<2x3xf32> -> tensor<2xf32>
  return
}

// -----

func.func @operand_types(%x: tensor<2x3xf32>, %y: tensor<2x3xf16>) {
  // expected-error @below {{operands must have the same element type, got 'f32' and 'f16'}}
  %c = fuse.contract "ab,ab->a" %x, %y : tensor<2x3xf32>, tensor<2x3xf16> -> tensor<2xf32>
  return
}

// -----

func.func @accumulator_type(%x: tensor<2x3xi8>) {
  // expected-error @below {{cannot sum 'i8' in 'f32'}}
  %c = fuse.contract "ab,ab->a" %x, %x : tensor<2x3xi8>, tensor<2x3xi8> -> tensor<2xf32>
  return
}

// -----

func.func @unsigned_without_widening(%x: tensor<2x3xi8>) {
  // expected-error @below {{'unsigned' is only for i8 operands with an i32 result}}
  %c = fuse.contract "ab,ab->a" %x, unsigned %x : tensor<2x3xi8>, tensor<2x3xi8> -> tensor<2xi8>
  return
}

// -----

func.func @letter_count(%x: tensor<2x3xf32>) {
  // expected-error @below {{must have one letter for each axis}}
  %c = fuse.contract "a,ab->ab" %x, %x : tensor<2x3xf32>, tensor<2x3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @letter_repeated(%x: tensor<2x3xf32>) {
  // expected-error @below {{repeats a letter}}
  %c = fuse.contract "aa,ab->ab" %x, %x : tensor<2x3xf32>, tensor<2x3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @letter_alone(%x: tensor<2x3xf32>) {
  // expected-error @below {{axis 'b' is in one tensor only}}
  %c = fuse.contract "ab,ac->a" %x, %x : tensor<2x3xf32>, tensor<2x3xf32> -> tensor<2xf32>
  return
}

// -----

func.func @letter_sizes(%x: tensor<2x3xf32>) {
  // expected-error @below {{axis 'k' has different sizes [3, 2]}}
  %c = fuse.contract "mk,kn->mn" %x, %x : tensor<2x3xf32>, tensor<2x3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @concat_axis(%x: tensor<2x3xf32>) {
  // expected-error @below {{an axis below the rank, 2}}
  %c = fuse.concat 2 %x : tensor<2x3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @concat_inputs(%x: tensor<2x3xf32>) {
  // expected-error @below {{inputs must have sizes [?, 4], got [2, 3]}}
  %c = fuse.concat 0 %x : tensor<2x3xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @concat_result(%x: tensor<2x3xf32>) {
  // expected-error @below {{result must have sizes [4, 3], got [2, 3]}}
  %c = fuse.concat 0 %x, %x : tensor<2x3xf32>, tensor<2x3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @gather_count(%x: tensor<2x3xf32>, %i: tensor<5xi64>) {
  // expected-error @below {{one index tensor for each; got 1 for rank 2}}
  %g = fuse.gather %x[%i] : tensor<2x3xf32>[tensor<5xi64>] -> tensor<5xf32>
  return
}

// -----

func.func @scatter_sizes(%x: tensor<2xf32>, %i: tensor<5xi64>) {
  // expected-error @below {{index tensors must have sizes [2], got [5]}}
  %s = fuse.scatter %x[%i], %x : tensor<2xf32>[tensor<5xi64>], tensor<2xf32>
  return
}

// -----

func.func @scatter_combiner(%x: tensor<2xf32>, %i: tensor<2xi64>) {
  // expected-error @below {{expected sum, product, max, min, umax or umin}}
  %s = fuse.scatter mean %x[%i], %x : tensor<2xf32>[tensor<2xi64>], tensor<2xf32>
  return
}

// -----

func.func @kernel_body(%x: tensor<2x3xf32>) {
  // expected-error @below {{body must take the operands' types}}
  %k = fuse.kernel "k"(%x) : (tensor<2x3xf32>) -> tensor<f32> {
  ^bb0(%in: tensor<2x3xf32>):
    fuse.yield %in : tensor<2x3xf32>
  }
  return
}

// -----

func.func @kernel_reasons(%x: tensor<2x3xf32>) {
  // expected-error @below {{reasons must have one entry for each operand}}
  %k = fuse.kernel "k"(%x) {reasons = []} : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%in: tensor<2x3xf32>):
    fuse.yield %in : tensor<2x3xf32>
  }
  return
}

// -----

func.func @kernel_boundaries(%x: tensor<2x3xf32>) {
  // expected-error @below {{boundaries must have one entry for each operand}}
  %k = fuse.kernel "k"(%x) {boundaries = []} : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%in: tensor<2x3xf32>):
    fuse.yield %in : tensor<2x3xf32>
  }
  return
}

// -----

// expected-error @below {{the bounds of 'n' must satisfy 0 <= from <= to}}
func.func @bounds() attributes {fuse.symbols = #fuse.symbols<n from 4 to 2>} {
  return
}

// -----

// expected-error @below {{the only fuse attribute of a function}}
func.func @function_attribute() attributes {fuse.sizes = 1} {
  return
}

// -----

// expected-error @below {{fuse.name must be a string}}
func.func @name(%x: tensor<2x3xf32> {fuse.name = 1}) {
  return
}

// -----

// expected-error @below {{belongs on an integer tensor}}
func.func @unsigned_float(%x: tensor<2x3xf32> {fuse.unsigned}) {
  return
}

// -----

// expected-error @below {{one stride for each axis}}
func.func @strides(%x: tensor<2x3xf32> {fuse.strides = #fuse.sizes<1>}) {
  return
}

// -----

// expected-error @below {{unknown attribute 'fuse.layout'}}
func.func @unknown_attribute(%x: tensor<2x3xf32> {fuse.layout}) {
  return
}

// -----

// expected-error @below {{fuse.into must be the number of an argument}}
func.func @into(%x: tensor<2x3xf32>) -> (tensor<2x3xf32> {fuse.into = 1}) {
  return %x : tensor<2x3xf32>
}
