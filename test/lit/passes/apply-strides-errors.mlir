// RUN: fusec-opt %s -split-input-file -verify-diagnostics -fuse-apply-strides

// expected-error @below {{strides must not be negative}}
func.func @negative(%x: tensor<2x3xf32> {fuse.strides = #fuse.sizes<3, -1>}) {
  return
}

// -----

// expected-error @below {{these strides do not fit in 64 bits}}
func.func @huge(%x: tensor<2x3xf32> {fuse.strides = #fuse.sizes<1, 9223372036854775807>}) {
  return
}

// -----

// expected-error @below {{stored densely in some order, got [4, 1]}}
func.func @gaps(%x: tensor<2x3xf32>) -> (tensor<2x3xf32> {fuse.strides = #fuse.sizes<4, 1>}) {
  return %x : tensor<2x3xf32>
}

// -----

// expected-error @below {{result 0 must have the type of argument 1}}
func.func @into_another_type(%x: tensor<2x3xf32>, %y: tensor<f32>) -> (tensor<2x3xf32> {fuse.into = 1}) {
  return %x : tensor<2x3xf32>
}
