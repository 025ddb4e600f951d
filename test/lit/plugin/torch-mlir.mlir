// Forms that torch-mlir gives for linalg on tensors, with its size arithmetic and its assertions.
// RUN: %opt %s --pass-pipeline='builtin.module(fusec-fuse)' | FileCheck %s --implicit-check-not=fuse.kernel --implicit-check-not=linalg.generic
// RUN: %compare %s

#all = affine_map<(b, s, d) -> (b, s, d)>
#row = affine_map<(b, s, d) -> (b, s)>
#kept = affine_map<(b, s, d) -> (b, s, 0)>
#last = affine_map<(b, s, d) -> (d)>
#weights = affine_map<(b, k, n) -> (k, n)>

// CHECK-LABEL: @softmax
// CHECK:       fuse.kernel "reduce_0"
// CALL: 2x3x37
// CALL: 1x1x1
// CALL: 2x0x5
// CALL: 1x2x3000
func.func @softmax(%x: tensor<?x?x?xf32>) -> tensor<?x?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %none = arith.constant 0 : i64
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant 0xFF800000 : f32
  %b = tensor.dim %x, %c0 : tensor<?x?x?xf32>
  %s = tensor.dim %x, %c1 : tensor<?x?x?xf32>
  %d = tensor.dim %x, %c2 : tensor<?x?x?xf32>
  %0 = tensor.empty(%b, %s) : tensor<?x?xi64>
  %1 = linalg.fill ins(%none : i64) outs(%0 : tensor<?x?xi64>) -> tensor<?x?xi64>
  %2 = tensor.empty(%b, %s) : tensor<?x?xf32>
  %3 = linalg.fill ins(%lowest : f32) outs(%2 : tensor<?x?xf32>) -> tensor<?x?xf32>
  %4:2 = linalg.generic {indexing_maps = [#all, #row, #row], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x : tensor<?x?x?xf32>) outs(%3, %1 : tensor<?x?xf32>, tensor<?x?xi64>) {
  ^bb0(%in: f32, %best: f32, %where: i64):
    %i = linalg.index 2 : index
    %here = arith.index_cast %i : index to i64
    %max = arith.maximumf %in, %best : f32
    %wins = arith.cmpf ogt, %in, %best : f32
    %index = arith.select %wins, %here, %where : i64
    linalg.yield %max, %index : f32, i64
  } -> (tensor<?x?xf32>, tensor<?x?xi64>)
  %top = tensor.expand_shape %4#0 [[0], [1, 2]] output_shape [%b, %s, 1] : tensor<?x?xf32> into tensor<?x?x1xf32>
  %rows = tensor.dim %top, %c1 : tensor<?x?x1xf32>
  %same = arith.cmpi eq, %s, %rows : index
  cf.assert %same, "mismatched size for broadcast"
  %5 = tensor.empty(%b, %s, %d) : tensor<?x?x?xf32>
  %6 = linalg.generic {indexing_maps = [#all, #kept, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%x, %top : tensor<?x?x?xf32>, tensor<?x?x1xf32>) outs(%5 : tensor<?x?x?xf32>) {
  ^bb0(%in: f32, %max: f32, %out: f32):
    %shifted = arith.subf %in, %max : f32
    linalg.yield %shifted : f32
  } -> tensor<?x?x?xf32>
  %7 = linalg.exp ins(%6 : tensor<?x?x?xf32>) outs(%5 : tensor<?x?x?xf32>) -> tensor<?x?x?xf32>
  %8 = tensor.empty(%b, %s) : tensor<?x?x1xf32>
  %9 = linalg.fill ins(%zero : f32) outs(%8 : tensor<?x?x1xf32>) -> tensor<?x?x1xf32>
  %10 = linalg.generic {indexing_maps = [#all, #kept], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%7 : tensor<?x?x?xf32>) outs(%9 : tensor<?x?x1xf32>) {
  ^bb0(%in: f32, %out: f32):
    %sum = arith.addf %in, %out : f32
    linalg.yield %sum : f32
  } -> tensor<?x?x1xf32>
  %11 = linalg.generic {indexing_maps = [#all, #kept, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%7, %10 : tensor<?x?x?xf32>, tensor<?x?x1xf32>) outs(%5 : tensor<?x?x?xf32>) {
  ^bb0(%in: f32, %sum: f32, %out: f32):
    %share = arith.divf %in, %sum : f32
    linalg.yield %share : f32
  } -> tensor<?x?x?xf32>
  return %11 : tensor<?x?x?xf32>
}

// The weights are broadcast for a batch_matmul, and `view(b, -1, 2, 4)` works its size out.
// CHECK-LABEL: @linear_heads
// CHECK:       fuse.kernel "matmul_0"
// CHECK:       fuse.contract "abd,cd->abc"
// CALL: 2x5x6 8
// CALL: 1x1x6 8
func.func @linear_heads(%x: tensor<?x?x6xf32>, %w: tensor<8x6xf32>, %bias: tensor<?xf32>) -> tensor<?x2x?x4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %n0 = arith.constant 0 : i64
  %n1 = arith.constant 1 : i64
  %n2 = arith.constant 2 : i64
  %n4 = arith.constant 4 : i64
  %n8 = arith.constant 8 : i64
  %zero = arith.constant 0.0 : f32
  %scale = arith.constant 0.35355339059327373 : f64
  %b = tensor.dim %x, %c0 : tensor<?x?x6xf32>
  %s = tensor.dim %x, %c1 : tensor<?x?x6xf32>
  %b64 = arith.index_cast %b : index to i64
  %s64 = arith.index_cast %s : index to i64
  %0 = tensor.empty() : tensor<6x8xf32>
  %turned = linalg.transpose ins(%w : tensor<8x6xf32>) outs(%0 : tensor<6x8xf32>) permutation = [1, 0]
  %natural = arith.cmpi sge, %b64, %n0 : i64
  cf.assert %natural, "negative values not allowed in new dimensions"
  %1 = tensor.empty(%b) : tensor<?x6x8xf32>
  %2 = linalg.generic {indexing_maps = [#weights, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%turned : tensor<6x8xf32>) outs(%1 : tensor<?x6x8xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<?x6x8xf32>
  %3 = tensor.empty(%b, %s) : tensor<?x?x8xf32>
  %4 = linalg.fill ins(%zero : f32) outs(%3 : tensor<?x?x8xf32>) -> tensor<?x?x8xf32>
  %5 = linalg.batch_matmul ins(%x, %2 : tensor<?x?x6xf32>, tensor<?x6x8xf32>) outs(%4 : tensor<?x?x8xf32>) -> tensor<?x?x8xf32>
  %length = tensor.dim %bias, %c0 : tensor<?xf32>
  %fits = arith.cmpi eq, %c8, %length : index
  cf.assert %fits, "mismatched size for broadcast"
  %6 = linalg.generic {indexing_maps = [#all, #last, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%5, %bias : tensor<?x?x8xf32>, tensor<?xf32>) outs(%3 : tensor<?x?x8xf32>) {
  ^bb0(%in: f32, %shift: f32, %out: f32):
    %sum = arith.addf %in, %shift : f32
    %factor = arith.truncf %scale : f64 to f32
    %scaled = arith.mulf %sum, %factor : f32
    %positive = arith.cmpf ugt, %scaled, %zero : f32
    %relu = arith.select %positive, %scaled, %zero : f32
    linalg.yield %relu : f32
  } -> tensor<?x?x8xf32>
  %inferred = arith.cmpi slt, %b64, %n0 : i64
  %given = arith.select %inferred, %n1, %b64 : i64
  %others = arith.extui %inferred : i1 to i64
  %unknowns = arith.addi %others, %n1 : i64
  %single = arith.cmpi sle, %unknowns, %n1 : i64
  cf.assert %single, "must have at most one inferred (negative) dimension"
  %known = arith.muli %given, %n8 : i64
  %tokens = arith.muli %b64, %s64 : i64
  %total = arith.muli %tokens, %n8 : i64
  %rest = arith.divsi %total, %known : i64
  %shape = tensor.from_elements %b64, %rest, %n2, %n4 : tensor<4xi64>
  %7 = tensor.reshape %6(%shape) : (tensor<?x?x8xf32>, tensor<4xi64>) -> tensor<?x?x2x4xf32>
  %count = tensor.dim %7, %c1 : tensor<?x?x2x4xf32>
  %8 = tensor.empty(%b, %count) : tensor<?x2x?x4xf32>
  %heads = linalg.transpose ins(%7 : tensor<?x?x2x4xf32>) outs(%8 : tensor<?x2x?x4xf32>) permutation = [0, 2, 1, 3]
  return %heads : tensor<?x2x?x4xf32>
}

// An embedding, plus `positions[:s]` as a slice to INT64_MAX and a broadcast that may be of size 1.
// CHECK-LABEL: @embedding
// CHECK:       fuse.kernel "map_0"
// CHECK:       fuse.gather
// CALL: 2x7 7x6
// CALL: 3x1 1x6
// CALL: 3x4 1x6
func.func @embedding(%ids: tensor<?x?xi64>, %positions: tensor<?x6xf32>) -> tensor<?x?x6xf32> {
  %table = arith.constant dense_resource<table> : tensor<4x6xf32>
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %end = arith.constant 9223372036854775807 : index
  %n0 = arith.constant 0 : i64
  %b = tensor.dim %ids, %c0 : tensor<?x?xi64>
  %s = tensor.dim %ids, %c1 : tensor<?x?xi64>
  %0 = tensor.empty(%b, %s) : tensor<?x?x6xf32>
  %1 = linalg.generic {indexing_maps = [#row, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%ids : tensor<?x?xi64>) outs(%0 : tensor<?x?x6xf32>) {
  ^bb0(%in: i64, %out: f32):
    %id = arith.index_cast %in : i64 to index
    %d = linalg.index 2 : index
    %below = arith.cmpi slt, %id, %c4 : index
    cf.assert %below, "index must be smaller than dim size"
    %natural = arith.cmpi sge, %in, %n0 : i64
    cf.assert %natural, "index must be larger or equal to 0"
    %value = tensor.extract %table[%id, %d] : tensor<4x6xf32>
    linalg.yield %value : f32
  } -> tensor<?x?x6xf32>
  %length = tensor.dim %positions, %c0 : tensor<?x6xf32>
  %past = arith.cmpi sgt, %end, %length : index
  %stop = arith.select %past, %length, %end : index
  %2 = tensor.extract_slice %positions[0, 0] [%stop, 6] [1, 1] : tensor<?x6xf32> to tensor<?x6xf32>
  %3 = linalg.generic {indexing_maps = [#all], iterator_types = ["parallel", "parallel", "parallel"]} outs(%0 : tensor<?x?x6xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 1 : index
    %d = linalg.index 2 : index
    %repeats = arith.cmpi eq, %stop, %c1 : index
    %at = arith.select %repeats, %c0, %i : index
    %value = tensor.extract %2[%at, %d] : tensor<?x6xf32>
    linalg.yield %value : f32
  } -> tensor<?x?x6xf32>
  %4 = linalg.add ins(%1, %3 : tensor<?x?x6xf32>, tensor<?x?x6xf32>) outs(%0 : tensor<?x?x6xf32>) -> tensor<?x?x6xf32>
  return %4 : tensor<?x?x6xf32>
}

// The mean divides by a size, and the bias has a size of its own until the last op. Its tanh is
// not computed again for each row.
// CHECK-LABEL: @layer_norm
// CHECK:       fuse.kernel "map_0"
// CHECK:       fuse.kernel "reduce_1"
// CALL: 2x3x20 20
func.func @layer_norm(%x: tensor<?x?x?xf32>, %bias: tensor<?xf32>, %epsilon: f32) -> tensor<?x?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %zero = arith.constant 0.0 : f64
  %shift = math.tanh %bias : tensor<?xf32>
  %b = tensor.dim %x, %c0 : tensor<?x?x?xf32>
  %s = tensor.dim %x, %c1 : tensor<?x?x?xf32>
  %d = tensor.dim %x, %c2 : tensor<?x?x?xf32>
  %d64 = arith.index_cast %d : index to i64
  %wide = arith.extf %x : tensor<?x?x?xf32> to tensor<?x?x?xf64>
  %0 = tensor.empty(%b, %s) : tensor<?x?xf64>
  %1 = linalg.fill ins(%zero : f64) outs(%0 : tensor<?x?xf64>) -> tensor<?x?xf64>
  %sum = linalg.reduce { arith.addf } ins(%wide : tensor<?x?x?xf64>) outs(%1 : tensor<?x?xf64>) dimensions = [2]
  %2 = tensor.empty(%b, %s, %d) : tensor<?x?x?xf64>
  %centered = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%wide, %sum : tensor<?x?x?xf64>, tensor<?x?xf64>) outs(%2 : tensor<?x?x?xf64>) {
  ^bb0(%in: f64, %total: f64, %out: f64):
    %count = arith.sitofp %d64 : i64 to f64
    %mean = arith.divf %total, %count : f64
    %difference = arith.subf %in, %mean : f64
    linalg.yield %difference : f64
  } -> tensor<?x?x?xf64>
  %squares = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%centered : tensor<?x?x?xf64>) outs(%1 : tensor<?x?xf64>) {
  ^bb0(%in: f64, %out: f64):
    %square = arith.mulf %in, %in : f64
    %total = arith.addf %square, %out : f64
    linalg.yield %total : f64
  } -> tensor<?x?xf64>
  %margin = math.absf %epsilon : f32
  %y = linalg.generic {indexing_maps = [#all, #row, #last, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%centered, %squares, %shift : tensor<?x?x?xf64>, tensor<?x?xf64>, tensor<?xf32>) outs(%x : tensor<?x?x?xf32>) {
  ^bb0(%in: f64, %total: f64, %add: f32, %out: f32):
    %narrow = arith.truncf %total : f64 to f32
    %safe = arith.addf %narrow, %margin : f32
    %inverse = math.rsqrt %safe : f32
    %value = arith.truncf %in : f64 to f32
    %normal = arith.mulf %value, %inverse : f32
    %shifted = arith.addf %normal, %add : f32
    linalg.yield %shifted : f32
  } -> tensor<?x?x?xf32>
  return %y : tensor<?x?x?xf32>
}

// CHECK-LABEL:   @convolution_block
// CHECK:         fuse.kernel "matmul_
// CHECK:         fuse.kernel "reduce_
// CALL: 2x3x9x8
func.func @convolution_block(%x: tensor<?x3x?x?xf32>, %w: tensor<5x3x3x3xf32>, %bias: tensor<5xf32>) -> tensor<?x5x?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant 0xFF800000 : f32
  %padded = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {
  ^bb0(%n: index, %c: index, %i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<?x3x?x?xf32> to tensor<?x3x?x?xf32>
  %n = tensor.dim %x, %c0 : tensor<?x3x?x?xf32>
  %h = tensor.dim %x, %c2 : tensor<?x3x?x?xf32>
  %width = tensor.dim %x, %c3 : tensor<?x3x?x?xf32>
  %last = arith.subi %width, %c1 : index
  %steps = arith.floordivsi %last, %c2 : index
  %places = arith.addi %steps, %c1 : index
  %0 = tensor.empty(%n, %h, %places) : tensor<?x5x?x?xf32>
  %1 = linalg.broadcast ins(%bias : tensor<5xf32>) outs(%0 : tensor<?x5x?x?xf32>) dimensions = [0, 2, 3]
  %2 = linalg.conv_2d_nchw_fchw {dilations = dense<1> : vector<2xi64>, strides = dense<[1, 2]> : vector<2xi64>}
      ins(%padded, %w : tensor<?x3x?x?xf32>, tensor<5x3x3x3xf32>) outs(%1 : tensor<?x5x?x?xf32>) -> tensor<?x5x?x?xf32>
  %3 = math.tanh %2 : tensor<?x5x?x?xf32>
  %rows = arith.divui %h, %c3 : index
  %columns = arith.divui %places, %c2 : index
  %4 = tensor.empty(%n, %rows, %columns) : tensor<?x5x?x?xf32>
  %5 = linalg.fill ins(%lowest : f32) outs(%4 : tensor<?x5x?x?xf32>) -> tensor<?x5x?x?xf32>
  %window = tensor.empty() : tensor<3x2xf32>
  %6 = linalg.pooling_nchw_max {dilations = dense<1> : vector<2xi64>, strides = dense<[3, 2]> : vector<2xi64>}
      ins(%3, %window : tensor<?x5x?x?xf32>, tensor<3x2xf32>) outs(%5 : tensor<?x5x?x?xf32>) -> tensor<?x5x?x?xf32>
  return %6 : tensor<?x5x?x?xf32>
}

// Upsampling works its size out in floats.
// CHECK-LABEL: @upsample
// CHECK:       fuse.kernel
// CALL: 7
func.func @upsample(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %scale = arith.constant 1.5 : f32
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %0 = arith.index_cast %n : index to i64
  %1 = arith.sitofp %0 : i64 to f32
  %2 = arith.mulf %1, %scale : f32
  %3 = math.floor %2 : f32
  %4 = arith.fptosi %3 : f32 to i64
  %size = arith.index_cast %4 : i64 to index
  %y = tensor.generate %size {
  ^bb0(%i: index):
    %5 = arith.index_cast %i : index to i64
    %6 = arith.sitofp %5 : i64 to f32
    %7 = arith.divf %6, %scale : f32
    %8 = arith.fptosi %7 : f32 to i64
    %at = arith.index_cast %8 : i64 to index
    %value = tensor.extract %x[%at] : tensor<?xf32>
    tensor.yield %value : f32
  } : tensor<?xf32>
  return %y : tensor<?xf32>
}

{-# dialect_resources: { builtin: { table: "0x040000000000A0C0000090C0000080C0000060C0000040C0000020C0000000C00000C0BF000080BF000000BF000000000000003F0000803F0000C03F0000004000002040000040400000604000008040000090400000A0400000B0400000C0400000D040" } } #-}
