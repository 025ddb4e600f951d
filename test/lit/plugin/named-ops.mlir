// Named ops, which are all read from their maps and bodies.
// RUN: %opt %s --pass-pipeline='builtin.module(fusec-fuse)' | FileCheck %s --implicit-check-not=fuse.kernel --implicit-check-not=linalg.generic
// RUN: %compare %s

// CHECK-LABEL: @mlp
// CHECK-COUNT-2: fuse.kernel "matmul_
// CALL: 5x7 7x9 9 9x3
// CALL: 1x0 0x4 4 4x3
func.func @mlp(%x: tensor<?x?xf32>, %w: tensor<?x?xf32>, %bias: tensor<?xf32>, %v: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %x, %c0 : tensor<?x?xf32>
  %n = tensor.dim %w, %c1 : tensor<?x?xf32>
  %0 = tensor.empty(%m, %n) : tensor<?x?xf32>
  %1 = linalg.broadcast ins(%bias : tensor<?xf32>) outs(%0 : tensor<?x?xf32>) dimensions = [0]
  %2 = linalg.matmul ins(%x, %w : tensor<?x?xf32>, tensor<?x?xf32>) outs(%1 : tensor<?x?xf32>) -> tensor<?x?xf32>
  %zeros = tensor.splat %zero[%m, %n] : tensor<?x?xf32>
  %3 = linalg.max ins(%2, %zeros : tensor<?x?xf32>, tensor<?x?xf32>) outs(%0 : tensor<?x?xf32>) -> tensor<?x?xf32>
  %4 = tensor.empty(%m) : tensor<?x3xf32>
  %5 = linalg.fill ins(%zero : f32) outs(%4 : tensor<?x3xf32>) -> tensor<?x3xf32>
  %6 = linalg.matmul ins(%3, %v : tensor<?x?xf32>, tensor<?x3xf32>) outs(%5 : tensor<?x3xf32>) -> tensor<?x3xf32>
  %7 = linalg.map { math.exp } ins(%6 : tensor<?x3xf32>) outs(%4 : tensor<?x3xf32>)
  return %7 : tensor<?x3xf32>
}

// CHECK-LABEL: @contractions
// CHECK-COUNT-5: fuse.kernel
// CALL:
func.func @contractions(%a: tensor<6x5xf16>, %b: tensor<7x5xf16>, %c: tensor<6x7xf32>, %v: tensor<7xf32>, %u: tensor<6xf32>,
                        %d: tensor<f32>, %p: tensor<2x3x4x2xf32>, %q: tensor<3x3x5x2xf32>, %r: tensor<2x3x4x5xf32>,
                        %i: tensor<5x6xi8>, %j: tensor<6x7xi8>, %k: tensor<5x7xi32>, %z: i32)
    -> (tensor<6x7xf32>, tensor<6xf32>, tensor<f32>, tensor<2x3x4x5xf32>, tensor<5x7xi32>) {
  %0 = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%a, %b : tensor<6x5xf16>, tensor<7x5xf16>) outs(%c : tensor<6x7xf32>) -> tensor<6x7xf32>
  %1 = linalg.matvec ins(%0, %v : tensor<6x7xf32>, tensor<7xf32>) outs(%u : tensor<6xf32>) -> tensor<6xf32>
  %2 = linalg.dot ins(%1, %u : tensor<6xf32>, tensor<6xf32>) outs(%d : tensor<f32>) -> tensor<f32>
  %3 = linalg.mmt4d ins(%p, %q : tensor<2x3x4x2xf32>, tensor<3x3x5x2xf32>) outs(%r : tensor<2x3x4x5xf32>) -> tensor<2x3x4x5xf32>
  %4 = linalg.quantized_matmul ins(%i, %j, %z, %z : tensor<5x6xi8>, tensor<6x7xi8>, i32, i32) outs(%k : tensor<5x7xi32>) -> tensor<5x7xi32>
  return %0, %1, %2, %3, %4 : tensor<6x7xf32>, tensor<6xf32>, tensor<f32>, tensor<2x3x4x5xf32>, tensor<5x7xi32>
}

// CHECK-LABEL: @convolutions
// CHECK-COUNT-6: fuse.kernel
// CALL:
func.func @convolutions(%x: tensor<2x9x8x3xf32>, %w: tensor<3x2x3x5xf32>, %y: tensor<2x4x6x5xf32>,
                        %dx: tensor<1x6x6x4xf32>, %dw: tensor<3x3x4x2xf32>, %dy: tensor<1x4x4x4x2xf32>,
                        %gx: tensor<2x2x3x5x5xf32>, %gw: tensor<2x4x3x2x2xf32>, %gy: tensor<2x2x4x4x4xf32>,
                        %px: tensor<1x4x5x5xf32>, %pw: tensor<6x4x1x1xf32>, %py: tensor<1x6x3x3xf32>,
                        %lx: tensor<12xf32>, %lw: tensor<5xf32>, %ly: tensor<8xf32>,
                        %ix: tensor<1x7x2xi8>, %iw: tensor<3x2x4xi8>, %iy: tensor<1x5x4xi32>)
    -> (tensor<2x4x6x5xf32>, tensor<1x4x4x4x2xf32>, tensor<2x2x4x4x4xf32>, tensor<1x6x3x3xf32>, tensor<8xf32>, tensor<1x5x4xi32>) {
  %0 = linalg.conv_2d_nhwc_hwcf {strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>}
      ins(%x, %w : tensor<2x9x8x3xf32>, tensor<3x2x3x5xf32>) outs(%y : tensor<2x4x6x5xf32>) -> tensor<2x4x6x5xf32>
  %1 = linalg.depthwise_conv_2d_nhwc_hwcm ins(%dx, %dw : tensor<1x6x6x4xf32>, tensor<3x3x4x2xf32>)
      outs(%dy : tensor<1x4x4x4x2xf32>) -> tensor<1x4x4x4x2xf32>
  %2 = linalg.conv_2d_ngchw_gfchw ins(%gx, %gw : tensor<2x2x3x5x5xf32>, tensor<2x4x3x2x2xf32>)
      outs(%gy : tensor<2x2x4x4x4xf32>) -> tensor<2x2x4x4x4xf32>
  %3 = linalg.conv_2d_nchw_fchw {strides = dense<2> : tensor<2xi64>} ins(%px, %pw : tensor<1x4x5x5xf32>, tensor<6x4x1x1xf32>)
      outs(%py : tensor<1x6x3x3xf32>) -> tensor<1x6x3x3xf32>
  %4 = linalg.conv_1d ins(%lx, %lw : tensor<12xf32>, tensor<5xf32>) outs(%ly : tensor<8xf32>) -> tensor<8xf32>
  %5 = linalg.conv_1d_nwc_wcf ins(%ix, %iw : tensor<1x7x2xi8>, tensor<3x2x4xi8>) outs(%iy : tensor<1x5x4xi32>) -> tensor<1x5x4xi32>
  return %0, %1, %2, %3, %4, %5
      : tensor<2x4x6x5xf32>, tensor<1x4x4x4x2xf32>, tensor<2x2x4x4x4xf32>, tensor<1x6x3x3xf32>, tensor<8xf32>, tensor<1x5x4xi32>
}

// A row reduction and a column reduction share one sweep.
// CHECK-LABEL: @rows_and_columns
// CHECK:       fuse.kernel
// CALL: 40x30 40 30
// CALL: 0x3 0 3
func.func @rows_and_columns(%x: tensor<?x?xf32>, %rows: tensor<?xf32>, %columns: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %e = linalg.elementwise kind=#linalg.elementwise_kind<square> ins(%x : tensor<?x?xf32>) outs(%x : tensor<?x?xf32>) -> tensor<?x?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%columns : tensor<?xf32>) -> tensor<?xf32>
  %0 = linalg.reduce { arith.maximumf } ins(%e : tensor<?x?xf32>) outs(%rows : tensor<?xf32>) dimensions = [1]
  %1 = linalg.reduce { arith.addf } ins(%e : tensor<?x?xf32>) outs(%zeros : tensor<?xf32>) dimensions = [0]
  return %0, %1 : tensor<?xf32>, tensor<?xf32>
}

// CHECK-LABEL: @scalars
// CHECK:       fuse.kernel
// CALL: 9
func.func @scalars(%x: tensor<?xf32>, %flag: i1, %start: tensor<f32>) -> (tensor<?xf32>, f32, index) {
  %c0 = arith.constant 0 : index
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<?xf32>) outs(%start : tensor<f32>) dimensions = [0]
  %total = tensor.extract %sum[] : tensor<f32>
  %half = math.cos %total : f32
  %filled = linalg.fill ins(%half : f32) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  %less = arith.subf %x, %filled : tensor<?xf32>
  %more = arith.addf %x, %filled : tensor<?xf32>
  %y = arith.select %flag, %less, %more : tensor<?xf32>
  %n = tensor.dim %y, %c0 : tensor<?xf32>
  return %y, %half, %n : tensor<?xf32>, f32, index
}
