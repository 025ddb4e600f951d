// The ways in which producers write a reduction, on rows with ties, infinities and NaN.
// RUN: %opt %s --pass-pipeline='builtin.module(fusec-fuse)' | FileCheck %s --implicit-check-not=fuse.kernel --implicit-check-not=linalg.generic
// RUN: %compare %s

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#one = {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
#pair = {indexing_maps = [#all, #row, #row], iterator_types = ["parallel", "reduction"]}
#two = {indexing_maps = [#all, #all, #row], iterator_types = ["parallel", "reduction"]}
#four = {indexing_maps = [#all, #all, #row, #row], iterator_types = ["parallel", "reduction"]}

// CHECK-LABEL: @maxnum
// CHECK:       fuse.kernel
// CALL: 60x3 special
// CALL: 60x0 special
func.func @maxnum(%x: tensor<60x?xf32>, %start: tensor<60xf32>) -> tensor<60xf32> {
  %y = linalg.generic #one ins(%x : tensor<60x?xf32>) outs(%start : tensor<60xf32>) {
  ^bb0(%in: f32, %best: f32):
    %new = arith.maxnumf %in, %best : f32
    linalg.yield %new : f32
  } -> tensor<60xf32>
  return %y : tensor<60xf32>
}

// CHECK-LABEL: @select_least
// CHECK:       fuse.kernel
// CALL: 60x3 special
// CALL: 60x0 special
func.func @select_least(%x: tensor<60x?xf32>, %start: tensor<60xf32>) -> tensor<60xf32> {
  %y = linalg.generic #one ins(%x : tensor<60x?xf32>) outs(%start : tensor<60xf32>) {
  ^bb0(%in: f32, %best: f32):
    %less = arith.cmpf olt, %in, %best : f32
    %new = arith.select %less, %in, %best : f32
    linalg.yield %new : f32
  } -> tensor<60xf32>
  return %y : tensor<60xf32>
}

// TOSA's reduce_max with nan_mode = IGNORE.
// CHECK-LABEL: @ignore_nan
// CHECK:       fuse.kernel
// CALL: 60x3 special
// CALL: 60x0 special
func.func @ignore_nan(%x: tensor<60x?xf32>, %start: tensor<60xf32>) -> tensor<60xf32> {
  %y = linalg.generic #one ins(%x : tensor<60x?xf32>) outs(%start : tensor<60xf32>) {
  ^bb0(%in: f32, %best: f32):
    %max = arith.maximumf %in, %best : f32
    %nan = arith.cmpf uno, %in, %in : f32
    %new = arith.select %nan, %best, %max : f32
    linalg.yield %new : f32
  } -> tensor<60xf32>
  return %y : tensor<60xf32>
}

// CHECK-LABEL: @masked_difference
// CHECK:       fuse.kernel
// CALL: 60x3 special
// CALL: 60x0 special
func.func @masked_difference(%x: tensor<60x?xf64>, %start: tensor<60xf64>) -> tensor<60xf64> {
  %y = linalg.generic #one ins(%x : tensor<60x?xf64>) outs(%start : tensor<60xf64>) {
  ^bb0(%in: f64, %best: f64):
    %number = arith.cmpf ord, %in, %in : f64
    %less = arith.subf %best, %in : f64
    %new = arith.select %number, %less, %best : f64
    linalg.yield %new : f64
  } -> tensor<60xf64>
  return %y : tensor<60xf64>
}

// CHECK-LABEL: @parity
// CHECK:       fuse.kernel
// CALL: 60x3 special
// CALL: 60x0 special
func.func @parity(%x: tensor<60x?xi1>, %start: tensor<60xi1>) -> tensor<60xi1> {
  %y = linalg.generic #one ins(%x : tensor<60x?xi1>) outs(%start : tensor<60xi1>) {
  ^bb0(%in: i1, %best: i1):
    %new = arith.xori %best, %in : i1
    linalg.yield %new : i1
  } -> tensor<60xi1>
  return %y : tensor<60xi1>
}

// CHECK-LABEL: @all
// CHECK:       fuse.kernel
// CALL: 60x3 special
// CALL: 60x0 special
func.func @all(%x: tensor<60x?xi1>, %start: tensor<60xi1>) -> tensor<60xi1> {
  %y = linalg.generic #one ins(%x : tensor<60x?xi1>) outs(%start : tensor<60xi1>) {
  ^bb0(%in: i1, %best: i1):
    %new = arith.andi %in, %best : i1
    linalg.yield %new : i1
  } -> tensor<60xi1>
  return %y : tensor<60xi1>
}

// The best becomes NaN, and the index stays.
// CHECK-LABEL: @torch_argmax
// CHECK:       fuse.kernel
// CALL: 200x5 special
// CALL: 200x0 special
func.func @torch_argmax(%x: tensor<200x?xf32>, %start: tensor<200xf32>, %first: tensor<200xi32>) -> (tensor<200xf32>, tensor<200xi32>) {
  %y:2 = linalg.generic #pair ins(%x : tensor<200x?xf32>) outs(%start, %first : tensor<200xf32>, tensor<200xi32>) {
  ^bb0(%in: f32, %best: f32, %where: i32):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i32
    %new = arith.maximumf %in, %best : f32
    %wins = arith.cmpf ogt, %in, %best : f32
    %index = arith.select %wins, %here, %where : i32
    linalg.yield %new, %index : f32, i32
  } -> (tensor<200xf32>, tensor<200xi32>)
  return %y#0, %y#1 : tensor<200xf32>, tensor<200xi32>
}

// The first NaN wins.
// CHECK-LABEL: @tosa_argmax
// CHECK:       fuse.kernel
// CALL: 200x5 special
// CALL: 200x0 special
func.func @tosa_argmax(%x: tensor<200x?xf32>, %start: tensor<200xf32>, %first: tensor<200xi32>) -> (tensor<200xf32>, tensor<200xi32>) {
  %y:2 = linalg.generic #pair ins(%x : tensor<200x?xf32>) outs(%start, %first : tensor<200xf32>, tensor<200xi32>) {
  ^bb0(%in: f32, %best: f32, %where: i32):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i32
    %greater = arith.cmpf ugt, %in, %best : f32
    %open = arith.cmpf ord, %best, %best : f32
    %wins = arith.andi %greater, %open : i1
    %new = arith.select %wins, %in, %best : f32
    %index = arith.select %wins, %here, %where : i32
    linalg.yield %new, %index : f32, i32
  } -> (tensor<200xf32>, tensor<200xi32>)
  return %y#0, %y#1 : tensor<200xf32>, tensor<200xi32>
}

// CHECK-LABEL: @last_argmin
// CHECK:       fuse.kernel
// CALL: 200x5 special
// CALL: 200x0 special
func.func @last_argmin(%x: tensor<200x?xf32>, %start: tensor<200xf32>, %first: tensor<200xi32>) -> (tensor<200xf32>, tensor<200xi32>) {
  %y:2 = linalg.generic #pair ins(%x : tensor<200x?xf32>) outs(%start, %first : tensor<200xf32>, tensor<200xi32>) {
  ^bb0(%in: f32, %best: f32, %where: i32):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i32
    %wins = arith.cmpf oge, %best, %in : f32
    %new = arith.select %wins, %in, %best : f32
    %index = arith.select %wins, %here, %where : i32
    linalg.yield %new, %index : f32, i32
  } -> (tensor<200xf32>, tensor<200xi32>)
  return %y#0, %y#1 : tensor<200xf32>, tensor<200xi32>
}

// CHECK-LABEL: @unsigned_argmin
// CHECK:       fuse.kernel
// CALL: 200x5 special
// CALL: 200x0 special
func.func @unsigned_argmin(%x: tensor<200x?xi8>, %start: tensor<200xi8>, %first: tensor<200xi32>) -> (tensor<200xi8>, tensor<200xi32>) {
  %y:2 = linalg.generic #pair ins(%x : tensor<200x?xi8>) outs(%start, %first : tensor<200xi8>, tensor<200xi32>) {
  ^bb0(%in: i8, %best: i8, %where: i32):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i32
    %new = arith.minui %in, %best : i8
    %wins = arith.cmpi ult, %in, %best : i8
    %index = arith.select %wins, %here, %where : i32
    linalg.yield %new, %index : i8, i32
  } -> (tensor<200xi8>, tensor<200xi32>)
  return %y#0, %y#1 : tensor<200xi8>, tensor<200xi32>
}

// As IREE gets it from JAX: the indices are an input, and they break ties.
// CHECK-LABEL: @jax_argmax
// CHECK:       fuse.kernel
// CALL: 200x5 special
func.func @jax_argmax(%x: tensor<200x?xf32>, %start: tensor<200xf32>) -> tensor<200xi32> {
  %c1 = arith.constant 1 : index
  %first = arith.constant dense<0> : tensor<200xi32>
  %n = tensor.dim %x, %c1 : tensor<200x?xf32>
  %iota = tensor.generate %n {
  ^bb0(%i: index, %j: index):
    %here = arith.index_cast %j : index to i32
    tensor.yield %here : i32
  } : tensor<200x?xi32>
  %y:2 = linalg.generic #four ins(%x, %iota : tensor<200x?xf32>, tensor<200x?xi32>) outs(%start, %first : tensor<200xf32>, tensor<200xi32>) {
  ^bb0(%in: f32, %here: i32, %best: f32, %where: i32):
    %greater = arith.cmpf ogt, %best, %in : f32
    %nan = arith.cmpf une, %best, %best : f32
    %keeps = arith.ori %greater, %nan : i1
    %tie = arith.cmpf oeq, %best, %in : f32
    %earlier = arith.cmpi slt, %where, %here : i32
    %wins_tie = arith.andi %tie, %earlier : i1
    %keeps_index = arith.ori %keeps, %wins_tie : i1
    %new = arith.select %keeps, %best, %in : f32
    %index = arith.select %keeps_index, %where, %here : i32
    linalg.yield %new, %index : f32, i32
  } -> (tensor<200xf32>, tensor<200xi32>)
  return %y#1 : tensor<200xi32>
}

// What goes with the extreme is data.
// CHECK-LABEL: @label_of_greatest
// CHECK:       fuse.kernel
// CALL: 200x5 200x5 special
func.func @label_of_greatest(%x: tensor<200x?xf32>, %labels: tensor<200x?xi32>, %start: tensor<200xf32>, %first: tensor<200xi32>) -> tensor<200xi32> {
  %y:2 = linalg.generic #four ins(%x, %labels : tensor<200x?xf32>, tensor<200x?xi32>) outs(%start, %first : tensor<200xf32>, tensor<200xi32>) {
  ^bb0(%in: f32, %here: i32, %best: f32, %where: i32):
    %wins = arith.cmpf ogt, %in, %best : f32
    %new = arith.select %wins, %in, %best : f32
    %label = arith.select %wins, %here, %where : i32
    linalg.yield %new, %label : f32, i32
  } -> (tensor<200xf32>, tensor<200xi32>)
  return %y#1 : tensor<200xi32>
}

// CHECK-LABEL: @chained_sums
// CHECK:       fuse.kernel
// CALL: 60x7 60x7
func.func @chained_sums(%x: tensor<60x?xf32>, %w: tensor<60x?xf32>, %start: tensor<60xf32>) -> tensor<60xf32> {
  %y = linalg.generic #two ins(%x, %w : tensor<60x?xf32>, tensor<60x?xf32>) outs(%start : tensor<60xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %more = math.fma %a, %b, %sum : f32
    %new = arith.addf %b, %more : f32
    linalg.yield %new : f32
  } -> tensor<60xf32>
  return %y : tensor<60xf32>
}
