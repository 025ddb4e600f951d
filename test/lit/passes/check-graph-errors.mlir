// RUN: fusec-opt %s -split-input-file -verify-diagnostics -allow-unregistered-dialect -fuse-check-graph

func.func @ops_are_listed_together(%x: tensor<2x3xf32>) {
  // expected-error @below {{unsupported ops: other.conv, other.pool}}
  %a = "other.conv"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %b = "other.pool"(%a) : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

// expected-error @below {{every value must be a ranked tensor}}
func.func @scalar(%x: f32) {
  return
}

// -----

// expected-error @below {{unsupported element type 'ui8'}}
func.func @element_type(%x: tensor<2xui8>) {
  return
}

// -----

// expected-error @below {{at most 24 axes, got 25}}
func.func @rank(%x: tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>) {
  return
}

// -----

// expected-error @below {{does not fit in 64 bits}}
func.func @too_large(%x: tensor<4294967296x4294967296xf32>) {
  return
}

// -----

// expected-error @below {{a '?' here needs its size}}
func.func @bare(%x: tensor<?xf32>) {
  return
}

// -----

func.func @past_the_end(%x: tensor<2x3xf32>) {
  // expected-error @below {{the view reads indices 1 to 3 of axis 1, whose size is 3}}
  %v = fuse.view %x (i, j) -> (i, j + 1) : tensor<2x3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @before_the_start(%x: tensor<2x3xf32>) {
  // expected-error @below {{the view reads indices -1 to 0 of axis 0}}
  %v = fuse.view %x (i, j) -> (-i, j) : tensor<2x3xf32> -> tensor<2x3xf32>
  return
}
