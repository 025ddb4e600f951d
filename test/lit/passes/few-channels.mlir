// RUN: fusec-opt %s -fuse-expand-composites -fuse-simplify -fuse-kernels | FileCheck %s --implicit-check-not=fuse.kernel

// A window over an image's planes would be gathered, so the image is stored with its channels last.
// A large result would be scattered to its planes, so a last kernel transposes it.
// CHECK-LABEL: func.func @padded
// CHECK:         fuse.kernel "copy_0"{{.*}} -> tensor<1x66x66x3xf32>
// CHECK:         fuse.kernel "matmul_1"
// CHECK:         fuse.kernel "map_2"
func.func @padded(%x: tensor<1x3x64x64xf32>, %w: tensor<32x3x3x3xf32>) -> tensor<1x32x32x32xf32> {
  %y = fuse.composite "conv"(%x, %w) {before = #fuse.sizes<1, 1>, after = #fuse.sizes<1, 1>, strides = array<i64: 2, 2>} : (tensor<1x3x64x64xf32>, tensor<32x3x3x3xf32>) -> tensor<1x32x32x32xf32>
  %z = math.tanh %y : tensor<1x32x32x32xf32>
  return %z : tensor<1x32x32x32xf32>
}

// CHECK-LABEL: func.func @patches
// CHECK:         fuse.kernel "copy_0"{{.*}}x64x3xf32>
// CHECK:         fuse.kernel "matmul_1"
func.func @patches(%x: tensor<1x3x64x64xf32>, %w: tensor<32x3x8x8xf32>) -> tensor<1x32x8x8xf32> {
  %y = fuse.composite "conv"(%x, %w) {before = #fuse.sizes<0, 0>, after = #fuse.sizes<0, 0>, strides = array<i64: 8, 8>} : (tensor<1x3x64x64xf32>, tensor<32x3x8x8xf32>) -> tensor<1x32x8x8xf32>
  %z = math.tanh %y : tensor<1x32x8x8xf32>
  return %z : tensor<1x32x8x8xf32>
}

// CHECK-LABEL: func.func @channels_last_already
// CHECK:         fuse.kernel "matmul_0"
func.func @channels_last_already(%image: tensor<1x64x64x3xf32>, %w: tensor<32x3x8x8xf32>) -> tensor<1x32x8x8xf32> {
  %x = fuse.view %image (n, c, h, w) -> (n, h, w, c) : tensor<1x64x64x3xf32> -> tensor<1x3x64x64xf32>
  %y = fuse.composite "conv"(%x, %w) {before = #fuse.sizes<0, 0>, after = #fuse.sizes<0, 0>, strides = array<i64: 8, 8>} : (tensor<1x3x64x64xf32>, tensor<32x3x8x8xf32>) -> tensor<1x32x8x8xf32>
  %z = math.tanh %y : tensor<1x32x8x8xf32>
  return %z : tensor<1x32x8x8xf32>
}
