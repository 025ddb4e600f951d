// TOSA, as TensorFlow Lite's and PyTorch's converters write it.
// RUN: %opt %s --pass-pipeline='builtin.module(fusec-fuse)' | FileCheck %s --implicit-check-not=fuse.kernel --implicit-check-not=linalg.generic '--implicit-check-not= tosa.' --implicit-check-not=scf.if
// RUN: %compare %s

// CHECK-LABEL: @softmax
// CHECK:       fuse.kernel "reduce_0"
// CALL: 3x21
// CALL: 1x1
func.func @softmax(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %top = tosa.reduce_max %x {axis = 1 : i32} : (tensor<?x?xf32>) -> tensor<?x1xf32>
  %0 = tosa.sub %x, %top : (tensor<?x?xf32>, tensor<?x1xf32>) -> tensor<?x?xf32>
  %1 = tosa.exp %0 : (tensor<?x?xf32>) -> tensor<?x?xf32>
  %2 = tosa.reduce_sum %1 {axis = 1 : i32} : (tensor<?x?xf32>) -> tensor<?x1xf32>
  %3 = tosa.reciprocal %2 : (tensor<?x1xf32>) -> tensor<?x1xf32>
  %4 = tosa.mul %1, %3, %shift : (tensor<?x?xf32>, tensor<?x1xf32>, tensor<1xi8>) -> tensor<?x?xf32>
  return %4 : tensor<?x?xf32>
}

// Any `?` may turn out to be 1, and then repeats.
// CHECK-LABEL: @dynamic_broadcast
// CHECK:       fuse.kernel "map_0"
// CALL: 3x20 3x20
// CALL: 1x20 3x1
// CALL: 3x20 1x1
func.func @dynamic_broadcast(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %0 = tosa.add %a, %b : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  %1 = tosa.sigmoid %0 : (tensor<?x?xf32>) -> tensor<?x?xf32>
  %2 = tosa.maximum %1, %a : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  return %2 : tensor<?x?xf32>
}

// CHECK-LABEL: @network
// CHECK-COUNT-5: fuse.kernel
// CALL: 2x8x8x3
func.func @network(%x: tensor<?x8x8x3xf32>, %w: tensor<4x3x3x3xf32>, %bias: tensor<4xf32>, %dw: tensor<3x3x4x1xf32>, %fc: tensor<1x16x5xf32>)
    -> tensor<1x?x5xf32> {
  %z = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %0 = tosa.conv2d %x, %w, %bias, %z, %z {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}
      : (tensor<?x8x8x3xf32>, tensor<4x3x3x3xf32>, tensor<4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<?x8x8x4xf32>
  %1 = tosa.clamp %0 {min_val = 0.0 : f32, max_val = 6.0 : f32} : (tensor<?x8x8x4xf32>) -> tensor<?x8x8x4xf32>
  %2 = tosa.depthwise_conv2d %1, %dw, %bias, %z, %z {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}
      : (tensor<?x8x8x4xf32>, tensor<3x3x4x1xf32>, tensor<4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<?x8x8x4xf32>
  %3 = tosa.max_pool2d %2 {kernel = array<i64: 3, 3>, pad = array<i64: 1, 0, 1, 0>, stride = array<i64: 2, 2>}
      : (tensor<?x8x8x4xf32>) -> tensor<?x4x4x4xf32>
  %4 = tosa.avg_pool2d %3, %z, %z {acc_type = f32, kernel = array<i64: 3, 3>, pad = array<i64: 0, 1, 0, 1>, stride = array<i64: 2, 2>}
      : (tensor<?x4x4x4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<?x2x2x4xf32>
  %shape = tosa.const_shape {values = dense<[1, -1, 16]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %5 = tosa.reshape %4, %shape : (tensor<?x2x2x4xf32>, !tosa.shape<3>) -> tensor<1x?x16xf32>
  %6 = tosa.matmul %5, %fc, %z, %z : (tensor<1x?x16xf32>, tensor<1x16x5xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x?x5xf32>
  return %6 : tensor<1x?x5xf32>
}

// CHECK-LABEL: @quantized
// CHECK-COUNT-2: fuse.kernel
// CALL:
func.func @quantized(%x: tensor<1x6x6x3xi8>, %w: tensor<2x3x3x3xi8>, %bias: tensor<2xi32>, %table: tensor<256xi8>) -> tensor<1x2x2x2xi8> {
  %zx = "tosa.const"() <{values = dense<-3> : tensor<1xi8>}> : () -> tensor<1xi8>
  %z8 = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %z32 = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %multiplier = "tosa.const"() <{values = dense<[1395864371, 1073741824]> : tensor<2xi32>}> : () -> tensor<2xi32>
  %shift = "tosa.const"() <{values = dense<[32, 33]> : tensor<2xi8>}> : () -> tensor<2xi8>
  %0 = tosa.conv2d %x, %w, %bias, %zx, %z8 {acc_type = i32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}
      : (tensor<1x6x6x3xi8>, tensor<2x3x3x3xi8>, tensor<2xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x6x6x2xi32>
  %1 = tosa.rescale %0, %multiplier, %shift, %z32, %zx
      {scale32 = true, rounding_mode = DOUBLE_ROUND, per_channel = true, input_unsigned = false, output_unsigned = false}
      : (tensor<1x6x6x2xi32>, tensor<2xi32>, tensor<2xi8>, tensor<1xi32>, tensor<1xi8>) -> tensor<1x6x6x2xi8>
  %2 = tosa.table %1, %table : (tensor<1x6x6x2xi8>, tensor<256xi8>) -> tensor<1x6x6x2xi8>
  %3 = tosa.add %1, %2 : (tensor<1x6x6x2xi8>, tensor<1x6x6x2xi8>) -> tensor<1x6x6x2xi8>
  %4 = tosa.avg_pool2d %3, %zx, %zx {acc_type = i32, kernel = array<i64: 3, 3>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 3, 3>}
      : (tensor<1x6x6x2xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x2x2x2xi8>
  return %4 : tensor<1x2x2x2xi8>
}

// CHECK-LABEL: @layout
// CHECK:       fuse.kernel
// CALL:
func.func @layout(%x: tensor<4x6xf32>) -> tensor<6x9xi32> {
  %fill = "tosa.const"() <{values = dense<7.5> : tensor<1xf32>}> : () -> tensor<1xf32>
  %start = tosa.const_shape {values = dense<[1, 2]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %size = tosa.const_shape {values = dense<[3, 3]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %twice = tosa.const_shape {values = dense<[2, 1]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %padding = tosa.const_shape {values = dense<[0, 0, 1, 1]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %0 = tosa.slice %x, %start, %size : (tensor<4x6xf32>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<3x3xf32>
  %1 = tosa.tile %0, %twice : (tensor<3x3xf32>, !tosa.shape<2>) -> tensor<6x3xf32>
  %2 = tosa.pad %1, %padding, %fill : (tensor<6x3xf32>, !tosa.shape<4>, tensor<1xf32>) -> tensor<6x5xf32>
  %3 = tosa.transpose %x {perms = array<i32: 1, 0>} : (tensor<4x6xf32>) -> tensor<6x4xf32>
  %4 = tosa.reverse %3 {axis = 0 : i32} : (tensor<6x4xf32>) -> tensor<6x4xf32>
  %5 = tosa.concat %2, %4 {axis = 1 : i32} : (tensor<6x5xf32>, tensor<6x4xf32>) -> tensor<6x9xf32>
  %6 = tosa.cast %5 : (tensor<6x9xf32>) -> tensor<6x9xi32>
  return %6 : tensor<6x9xi32>
}

// CHECK-LABEL: @indexing
// CHECK-COUNT-2: fuse.kernel
// CALL: special
func.func @indexing(%x: tensor<2x5x6xf32>, %at: tensor<2x3xi32>, %row: tensor<2x1xi32>, %new: tensor<2x1x6xf32>) -> tensor<2x3xi32> {
  %0 = tosa.scatter %x, %row, %new : (tensor<2x5x6xf32>, tensor<2x1xi32>, tensor<2x1x6xf32>) -> tensor<2x5x6xf32>
  %1 = tosa.gather %0, %at : (tensor<2x5x6xf32>, tensor<2x3xi32>) -> tensor<2x3x6xf32>
  %2 = tosa.argmax %1 {axis = 2 : i32, nan_mode = IGNORE} : (tensor<2x3x6xf32>) -> tensor<2x3xi32>
  return %2 : tensor<2x3xi32>
}

// CHECK-LABEL: @upsample
// CHECK-COUNT-2: fuse.kernel
// CALL:
func.func @upsample(%x: tensor<1x3x3x2xf32>, %w: tensor<4x2x2x2xf32>, %bias: tensor<4xf32>) -> tensor<1x11x11x4xf32> {
  %z = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %scale = tosa.const_shape {values = dense<[2, 1, 2, 1]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %none = tosa.const_shape {values = dense<0> : tensor<2xindex>} : () -> !tosa.shape<2>
  %0 = tosa.transpose_conv2d %x, %w, %bias, %z, %z {acc_type = f32, out_pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>}
      : (tensor<1x3x3x2xf32>, tensor<4x2x2x2xf32>, tensor<4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x6x6x4xf32>
  %1 = tosa.resize %0, %scale, %none, %none {mode = BILINEAR}
      : (tensor<1x6x6x4xf32>, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<1x11x11x4xf32>
  return %1 : tensor<1x11x11x4xf32>
}
