// RUN: fusec-opt %s -split-input-file -verify-diagnostics -fuse-schedule

func.func @two_directions(%x: tensor<8x8xf32>) {
  // expected-error @below {{these ops cannot run as one kernel: the reduction at}}
  %k:2 = fuse.kernel "k"(%x) : (tensor<8x8xf32>) -> (tensor<8xf32>, tensor<f32>) {
  ^bb0(%in: tensor<8x8xf32>):
    %rows = fuse.reduce sum %in [1] : tensor<8x8xf32> -> tensor<8xf32>
    %all = fuse.reduce max %in [0, 1] : tensor<8x8xf32> -> tensor<f32>
    fuse.yield %rows, %all : tensor<8xf32>, tensor<f32>
  }
  return
}

// -----

func.func @weights_inside() {
  // expected-error @below {{'fuse.parameter' cannot run inside a kernel}}
  %k = fuse.kernel "k"() : () -> tensor<4xf32> {
    %w = fuse.parameter "w" : tensor<4xf32>
    fuse.yield %w : tensor<4xf32>
  }
  return
}
