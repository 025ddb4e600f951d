// RUN: fusec-opt %s -allow-unregistered-dialect -fuse-kernels | FileCheck %s --implicit-check-not=fuse.kernel
// RUN: fusec-opt %s -allow-unregistered-dialect -fuse-kernels=merge=false | FileCheck %s --check-prefix=APART

!matrix = tensor<?x?xf32, #fuse.sizes<m, n>>
!column = tensor<?xf32, #fuse.sizes<m>>
!row = tensor<?xf32, #fuse.sizes<n>>
!pairs = tensor<500x64x3xf32>
!points = tensor<500x3xf32>
!square = tensor<512x512xf32>

// CHECK-LABEL: func.func @softmax_with_a_bias
// CHECK:         fuse.kernel "reduce_0"
// APART-LABEL: func.func @softmax_with_a_bias
// APART-COUNT-6: fuse.kernel
// APART-SAME:    "fusion is switched off"
// APART-NOT:     fuse.kernel
// APART-LABEL: func.func @
func.func @softmax_with_a_bias(%x: !matrix, %bias: !row) -> !matrix {
  %biases = fuse.view %bias (i, j) -> (j) : !row -> !matrix
  %h = arith.addf %x, %biases : !matrix
  %top = fuse.reduce max %h [1] : !matrix -> !column
  %tops = fuse.view %top (i, j) -> (i) : !column -> !matrix
  %shifted = arith.subf %h, %tops : !matrix
  %e = math.exp %shifted : !matrix
  %total = fuse.reduce sum %e [1] : !matrix -> !column
  %totals = fuse.view %total (i, j) -> (i) : !column -> !matrix
  %y = arith.divf %e, %totals : !matrix
  return %y : !matrix
}

// CHECK-LABEL: func.func @several_outputs
// CHECK:         %{{.*}}:3 = fuse.kernel
func.func @several_outputs(%x: !matrix) -> (!matrix, !column, !column) {
  %e = math.exp %x : !matrix
  %total = fuse.reduce sum %e [1] : !matrix -> !column
  %top = fuse.reduce max %x [1] : !matrix -> !column
  return %e, %total, %top : !matrix, !column, !column
}

// A group norm reduces over a reshape, and reshapes back.
// CHECK-LABEL: func.func @through_reshapes
// CHECK:         fuse.kernel
func.func @through_reshapes(%x: tensor<6x50xf32>, %gain: tensor<6xf32>) -> tensor<6x50xf32> {
  %groups = fuse.view %x (g, k) -> (g * 3 + k floordiv 50, k mod 50) : tensor<6x50xf32> -> tensor<2x150xf32>
  %total = fuse.reduce sum %groups [1] : tensor<2x150xf32> -> tensor<2xf32>
  %totals = fuse.view %total (c, k) -> (c floordiv 3) : tensor<2xf32> -> tensor<6x50xf32>
  %gains = fuse.view %gain (c, k) -> (c) : tensor<6xf32> -> tensor<6x50xf32>
  %centred = arith.subf %x, %totals : tensor<6x50xf32>
  %y = arith.mulf %centred, %gains : tensor<6x50xf32>
  return %y : tensor<6x50xf32>
}

// CHECK-LABEL: func.func @prologue_and_epilogue
// CHECK:         fuse.kernel "matmul_0"
func.func @prologue_and_epilogue(%a: !square, %b: !square) -> !square {
  %negated = arith.negf %a : !square
  %c = fuse.contract "mk,kn->mn" %negated, %b : !square, !square -> !square
  %y = math.tanh %c : !square
  %t = fuse.view %y (i, j) -> (j, i) : !square -> !square
  return %t : !square
}

// CHECK-LABEL: func.func @matmuls_and_reductions_stay_apart
// CHECK:         fuse.kernel "matmul_0"
// CHECK:         fuse.kernel "matmul_1"{{.*}}"a kernel holds at most one matmul"
// CHECK:         fuse.kernel "reduce_2"{{.*}}"a matmul works in tiles, and a reduction needs whole rows"
func.func @matmuls_and_reductions_stay_apart(%a: !square) -> tensor<512xf32> {
  %b = fuse.contract "mk,kn->mn" %a, %a : !square, !square -> !square
  %c = fuse.contract "mk,kn->mn" %b, %a : !square, !square -> !square
  %s = fuse.reduce sum %c [1] : !square -> tensor<512xf32>
  return %s : tensor<512xf32>
}

// The columns are complete only when the kernel ends.
// CHECK-LABEL: func.func @rows_and_columns_in_one_sweep
// CHECK:         fuse.kernel "reduce_0"
// CHECK:           fuse.reduce max
// CHECK-NOT:     fuse.kernel
// CHECK:           fuse.reduce sum
// CHECK:         fuse.kernel "map_1"{{.*}}runs over other axes than the one before it
func.func @rows_and_columns_in_one_sweep(%x: !matrix) -> !row {
  %top = fuse.reduce max %x [1] : !matrix -> !column
  %tops = fuse.view %top (i, j) -> (i) : !column -> !matrix
  %shifted = arith.subf %x, %tops : !matrix
  %s = fuse.reduce sum %shifted [0] : !matrix -> !row
  %y = math.log %s : !row
  return %y : !row
}

// Three coordinates are written out, so the sum over them joins a sum over neighbours, and so does
// a scatter-add of the same values.
// CHECK-LABEL: func.func @tiny_axes_and_a_scatter
// CHECK-COUNT-1: fuse.kernel
// CHECK-NOT:     fuse.kernel
// CHECK:         return
func.func @tiny_axes_and_a_scatter(%d: !pairs, %j: tensor<500x64xi64>, %f: !points) -> (!points, !points) {
  %squares = arith.mulf %d, %d : !pairs
  %r2 = fuse.reduce sum %squares [2] : !pairs -> tensor<500x64xf32>
  %scale = fuse.view %r2 (i, j, c) -> (i, j) : tensor<500x64xf32> -> !pairs
  %force = arith.divf %d, %scale : !pairs
  %own = fuse.reduce sum %force [1] : !pairs -> !points
  %atom = fuse.view %j (i, j, c) -> (i, j) : tensor<500x64xi64> -> tensor<500x64x3xi64>
  %axis = fuse.iota (i, j, c) -> (c) : tensor<500x64x3xi64>
  %other = fuse.scatter sum %f[%atom, %axis], %force : !points[tensor<500x64x3xi64>, tensor<500x64x3xi64>], !pairs
  return %own, %other : !points, !points
}

// CHECK-LABEL: func.func @points_beside_their_total
// CHECK-COUNT-1: fuse.kernel
// CHECK-NOT:     fuse.kernel
// CHECK:         return
func.func @points_beside_their_total(%x: !points) -> (!points, tensor<f32>) {
  %e = math.exp %x : !points
  %top = fuse.reduce max %e [1] : !points -> tensor<500xf32>
  %total = fuse.reduce sum %top [0] : tensor<500xf32> -> tensor<f32>
  return %e, %total : !points, tensor<f32>
}

// CHECK-LABEL: func.func @a_row_needs_other_rows
// CHECK:         fuse.kernel "reduce_0"
// CHECK:         fuse.kernel "map_1"{{.*}}is read at other indices than those that compute it
func.func @a_row_needs_other_rows(%x: !square) -> !square {
  %s = fuse.reduce sum %x [1] : !square -> tensor<512xf32>
  %down = fuse.view %s (i, j) -> (i) : tensor<512xf32> -> !square
  %across = fuse.view %s (i, j) -> (j) : tensor<512xf32> -> !square
  %y = arith.mulf %down, %across : !square
  return %y : !square
}

// CHECK-LABEL: func.func @costly_values_are_stored
// CHECK:         fuse.kernel "map_0"
// CHECK:         fuse.kernel "map_1"{{.*}}computing it again at each use would take
func.func @costly_values_are_stored(%x: !square, %bias: tensor<512xf32>) -> !square {
  %e = math.exp %bias : tensor<512xf32>
  %spread = fuse.view %e (i, j) -> (j) : tensor<512xf32> -> !square
  %y = arith.addf %x, %spread : !square
  return %y : !square
}

// CHECK-LABEL: func.func @work_on_weights_runs_once
// CHECK:         fuse.kernel "map_0"
// CHECK:         fuse.kernel "map_1"{{.*}}it uses weights alone, so it runs once
func.func @work_on_weights_runs_once(%x: !square) -> !square {
  %w = fuse.parameter "w" : !square
  %e = math.exp %w : !square
  %y = arith.addf %x, %e : !square
  return %y : !square
}

// CHECK-LABEL: func.func @an_unknown_op_is_a_barrier
// CHECK:         %[[E:.+]] = fuse.kernel "map_0"
// CHECK:         "host.op"(%[[E]])
// CHECK:         fuse.kernel "map_1"{{.*}}must run between the two", "'host.op' cannot be fused"
func.func @an_unknown_op_is_a_barrier(%x: !square) -> !square {
  %e = math.exp %x : !square
  %h = "host.op"(%e) : (!square) -> !square
  %y = arith.addf %e, %h : !square
  return %y : !square
}

// CHECK-LABEL: func.func @scans
// CHECK:         fuse.kernel "scan_0"
// CHECK:           math.exp
// CHECK:         fuse.kernel "scan_1"{{.*}}runs along another axis than the one before it
// CHECK:         fuse.kernel "reduce_2"{{.*}}a scan shares its kernel only with
func.func @scans(%x: !matrix) -> !column {
  %e = math.exp %x : !matrix
  %across = fuse.scan sum %e [1] : !matrix
  %down = fuse.scan sum %across [0] : !matrix
  %top = fuse.reduce max %down [1] : !matrix -> !column
  return %top : !column
}

// CHECK-LABEL: func.func @a_scatter_takes_its_producers
// CHECK:         fuse.kernel "scatter_0"
// CHECK:           math.exp
// CHECK:         fuse.kernel "map_1"{{.*}}this scatter shares its kernel only with
func.func @a_scatter_takes_its_producers(%bins: tensor<9xf32>, %i: tensor<99xi64>, %x: tensor<99xf32>) -> tensor<9xf32> {
  %e = math.exp %x : tensor<99xf32>
  %s = fuse.scatter sum %bins[%i], %e : tensor<9xf32>[tensor<99xi64>], tensor<99xf32>
  %y = math.log %s : tensor<9xf32>
  return %y : tensor<9xf32>
}

// The second copy is made when it is needed, and not beside the first.
// CHECK-LABEL: func.func @a_small_operand_joins_no_siblings_across_a_matmul
// CHECK:         fuse.kernel "map_0"
// CHECK:         fuse.kernel "matmul_1"
// CHECK:         fuse.kernel "map_2"
func.func @a_small_operand_joins_no_siblings_across_a_matmul(
    %scale: tensor<64xf32>, %a: tensor<64x64xf32>, %b: tensor<64x64xf32>, %x: tensor<64x64xf32>)
    -> (tensor<64x64xf32>, tensor<64x64xf32>, tensor<64x64xf32>) {
  %rows = fuse.view %scale (i, j) -> (i) : tensor<64xf32> -> tensor<64x64xf32>
  %first = arith.mulf %a, %rows : tensor<64x64xf32>
  %y = fuse.contract "mk,kn->mn" %x, %x : tensor<64x64xf32>, tensor<64x64xf32> -> tensor<64x64xf32>
  %second = arith.mulf %b, %rows : tensor<64x64xf32>
  return %first, %y, %second : tensor<64x64xf32>, tensor<64x64xf32>, tensor<64x64xf32>
}

// CHECK-LABEL: func.func @padding_leaves_the_epilogue_with_its_matmul
// CHECK:         fuse.kernel "matmul_0"
// CHECK:           math.tanh
// CHECK:         fuse.kernel "copy_1"
func.func @padding_leaves_the_epilogue_with_its_matmul(%x: tensor<64x64xf32>) -> tensor<65x64xf32> {
  %zeros = arith.constant dense<0.0> : tensor<1x64xf32>
  %y = fuse.contract "mk,kn->mn" %x, %x : tensor<64x64xf32>, tensor<64x64xf32> -> tensor<64x64xf32>
  %t = math.tanh %y : tensor<64x64xf32>
  %padded = fuse.concat 0 %t, %zeros : tensor<64x64xf32>, tensor<1x64xf32> -> tensor<65x64xf32>
  return %padded : tensor<65x64xf32>
}
