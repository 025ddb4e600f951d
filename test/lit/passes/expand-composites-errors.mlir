// RUN: fusec-opt %s -verify-diagnostics -fuse-expand-composites

func.func @misuse(%x: tensor<2x3xf32>, %row: tensor<2xf32>, %whole: tensor<2x3xi32>,
                  %open: tensor<?xf32>) {
  // expected-error @below {{"softmin" is unknown; write it in primitive ops, or use one of: argmax, argmin,}}
  fuse.composite "softmin"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"gelu" takes 1 operand, but has 2}}
  fuse.composite "gelu"(%x, %x) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"batch_norm" takes 3 to 5 operands, but has 1}}
  fuse.composite "batch_norm"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"gelu" needs the size of each '?' of its operands}}
  fuse.composite "gelu"(%open) : (tensor<?xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"gelu" needs floats in operand 0; convert it first}}
  fuse.composite "gelu"(%whole) : (tensor<2x3xi32>) -> tensor<2x3xf32>

  // expected-error @below {{"pow" needs operand 1 to broadcast to [2, 3], but its sizes are [2]}}
  fuse.composite "pow"(%x, %row) : (tensor<2x3xf32>, tensor<2xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"remainder" needs operand 1 to have the element type of operand 0}}
  fuse.composite "remainder"(%x, %whole) : (tensor<2x3xf32>, tensor<2x3xi32>) -> tensor<2x3xf32>

  // expected-error @below {{"softmax" needs the option 'axes'}}
  fuse.composite "softmax"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"softmax" needs increasing axes in [0, 2), but has [1, 0]}}
  fuse.composite "softmax"(%x) {axes = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"argmax" needs the option 'axis', an integer in [0, 2)}}
  fuse.composite "argmax"(%x) {axis = -1} : (tensor<2x3xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"rms_norm" needs a number for the option 'epsilon'}}
  fuse.composite "rms_norm"(%x) {axes = array<i64: 1>} : (tensor<2x3xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"argmax" needs true or false for the option 'last'}}
  fuse.composite "argmax"(%x) {axis = 0, last = "yes"} : (tensor<2x3xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"gelu" needs one of "none", "tanh" for the option 'approximate'}}
  fuse.composite "gelu"(%x) {approximate = "fast"} : (tensor<2x3xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"elu" has no option 'alfa'}}
  fuse.composite "elu"(%x) {alfa = 2.0} : (tensor<2x3xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"pad" needs the option 'before', a #fuse.sizes<...> with 2 entries}}
  fuse.composite "pad"(%x) {before = #fuse.sizes<1>, after = #fuse.sizes<1>} : (tensor<2x3xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"pad" needs operand 1 to have rank 0}}
  fuse.composite "pad"(%x, %row) {before = #fuse.sizes<0, 0>, after = #fuse.sizes<0, 0>} : (tensor<2x3xf32>, tensor<2xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"pad" crops more than an axis has}}
  fuse.composite "pad"(%x) {before = #fuse.sizes<-2, 0>, after = #fuse.sizes<-1, 0>} : (tensor<2x3xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"pad" has no element to repeat on an empty axis}}
  fuse.composite "pad"(%x) {before = #fuse.sizes<-2, 0>, after = #fuse.sizes<2, 0>, mode = "edge"} : (tensor<2x3xf32>) -> tensor<2x3xf32>

  // expected-error @below {{"random_uniform" needs i64 counters in operand 0}}
  fuse.composite "random_uniform"(%x, %x) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>

  %counter = arith.constant dense<0> : tensor<i64>
  // expected-error @below {{"random_uniform" needs an integer in [0, 2^32) for the option 'stream'}}
  fuse.composite "random_uniform"(%counter, %counter) {stream = -1} : (tensor<i64>, tensor<i64>) -> tensor<f32>

  // expected-error @below {{"mean" gives ('tensor<2xf32>'), but is declared to give ('tensor<2x3xf32>')}}
  fuse.composite "mean"(%x) {axes = array<i64: 1>} : (tensor<2x3xf32>) -> tensor<2x3xf32>

  return
}
