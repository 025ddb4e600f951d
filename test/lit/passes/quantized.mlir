// RUN: fusec-opt %s -split-input-file -fuse-expand-composites -fuse-simplify -fuse-quantized="signs=mixed fused-multiply-add" | FileCheck %s
// RUN: fusec-opt %s -split-input-file -fuse-expand-composites -fuse-simplify -fuse-quantized="signs=equal" | FileCheck %s --check-prefix=EQUAL

// Without zero points there is nothing to correct. The scale of the result joins the others.
// CHECK-LABEL: func.func @symmetric
// CHECK-NOT:     fuse.reduce
// CHECK:         fuse.contract "mk,kn->mn" unsigned %arg0, %arg1 : {{.*}} -> tensor<8x32xi32>
// CHECK-NOT:     arith.divf {{.*}} tensor<8x32xf32>
// CHECK-NOT:     math.roundeven
// CHECK:         arith.trunci
// EQUAL-LABEL: func.func @symmetric
// EQUAL:         %[[FLIPPED:.+]] = arith.xori %arg0
// EQUAL:         fuse.contract "mk,kn->mn" %[[FLIPPED]], %arg1
// EQUAL:         fuse.reduce sum {{.*}} -> tensor<32xi32>
func.func @symmetric(%x: tensor<8x64xi8>, %w: tensor<64x32xi8> {fuse.frozen}, %sw: tensor<32xf32> {fuse.frozen}) -> tensor<8x32xi8> {
  %s = arith.constant dense<0.1> : tensor<f32>
  %a = fuse.composite "dequantize"(%x, %s) {unsigned} : (tensor<8x64xi8>, tensor<f32>) -> tensor<8x64xf32>
  %b = fuse.composite "dequantize"(%w, %sw) {axis = 1} : (tensor<64x32xi8>, tensor<32xf32>) -> tensor<64x32xf32>
  %c = fuse.contract "mk,kn->mn" %a, %b : tensor<8x64xf32>, tensor<64x32xf32> -> tensor<8x32xf32>
  %y = fuse.composite "quantize"(%c, %s) {unsigned} : (tensor<8x32xf32>, tensor<f32>) -> tensor<8x32xi8>
  return %y : tensor<8x32xi8>
}

// -----

// Unsigned weights around 128 are signed ones around 0.
// CHECK-LABEL: func.func @flip_cancels_zero_point
// CHECK:         %[[W:.+]] = arith.xori %arg1
// CHECK:         %[[SUMS:.+]] = fuse.contract "mk,kn->mn" unsigned %arg0, %[[W]]
// CHECK-NEXT:    return %[[SUMS]]
func.func @flip_cancels_zero_point(%x: tensor<8x64xi8>, %w: tensor<64x32xi8> {fuse.frozen}) -> tensor<8x32xi32> {
  %zero = arith.constant dense<128> : tensor<64x32xi32>
  %a = arith.extui %x : tensor<8x64xi8> to tensor<8x64xi32>
  %wide = arith.extui %w : tensor<64x32xi8> to tensor<64x32xi32>
  %b = arith.subi %wide, %zero : tensor<64x32xi32>
  %c = fuse.contract "mk,kn->mn" %a, %b : tensor<8x64xi32>, tensor<64x32xi32> -> tensor<8x32xi32>
  return %c : tensor<8x32xi32>
}

// -----

// As one writes it in PyTorch: the zero point is a float, and the depth has a bound.
// CHECK-LABEL: func.func @by_hand
// CHECK:         fuse.contract {{.*}} -> tensor<8x32xi32>
func.func @by_hand(%x: tensor<8x?xi8, #fuse.sizes<k>>, %w: tensor<?x32xi8, #fuse.sizes<k>>, %z: tensor<8xi8>) -> tensor<8x32xf32> {
  fuse.require k le 512, "too long"
  %real = arith.sitofp %z : tensor<8xi8> to tensor<8xf32>
  %zero = fuse.view %real (i, j) -> (i) : tensor<8xf32> -> tensor<8x?xf32, #fuse.sizes<k>>
  %wide = arith.sitofp %x : tensor<8x?xi8, #fuse.sizes<k>> to tensor<8x?xf32, #fuse.sizes<k>>
  %a = arith.subf %wide, %zero : tensor<8x?xf32, #fuse.sizes<k>>
  %b = arith.sitofp %w : tensor<?x32xi8, #fuse.sizes<k>> to tensor<?x32xf32, #fuse.sizes<k>>
  %c = fuse.contract "mk,kn->mn" %a, %b : tensor<8x?xf32, #fuse.sizes<k>>, tensor<?x32xf32, #fuse.sizes<k>> -> tensor<8x32xf32>
  return %c : tensor<8x32xf32>
}

// -----

// CHECK-LABEL: func.func @unbounded_depth
// CHECK:         fuse.contract {{.*}} -> tensor<8x32xf32>
func.func @unbounded_depth(%x: tensor<8x?xi8, #fuse.sizes<k>>, %w: tensor<?x32xi8, #fuse.sizes<k>>) -> tensor<8x32xf32> {
  %a = arith.sitofp %x : tensor<8x?xi8, #fuse.sizes<k>> to tensor<8x?xf32, #fuse.sizes<k>>
  %b = arith.sitofp %w : tensor<?x32xi8, #fuse.sizes<k>> to tensor<?x32xf32, #fuse.sizes<k>>
  %c = fuse.contract "mk,kn->mn" %a, %b : tensor<8x?xf32, #fuse.sizes<k>>, tensor<?x32xf32, #fuse.sizes<k>> -> tensor<8x32xf32>
  return %c : tensor<8x32xf32>
}

// -----

// CHECK-LABEL: func.func @zero_point_between_levels
// CHECK:         fuse.contract {{.*}} -> tensor<8x32xf32>
func.func @zero_point_between_levels(%x: tensor<8x64xi8>, %w: tensor<64x32xi8>) -> tensor<8x32xf32> {
  %zero = arith.constant dense<0.5> : tensor<8x64xf32>
  %wide = arith.sitofp %x : tensor<8x64xi8> to tensor<8x64xf32>
  %a = arith.subf %wide, %zero : tensor<8x64xf32>
  %b = arith.sitofp %w : tensor<64x32xi8> to tensor<64x32xf32>
  %c = fuse.contract "mk,kn->mn" %a, %b : tensor<8x64xf32>, tensor<64x32xf32> -> tensor<8x32xf32>
  return %c : tensor<8x32xf32>
}

// -----

// A conversion that wraps is a quantisation only if clamps keep it within the levels.
// CHECK-LABEL: func.func @wrapping
// CHECK-COUNT-1: arith.fptosi
// CHECK-NOT:     arith.fptosi
// CHECK:         arith.bitcast
func.func @wrapping(%x: tensor<16xf32>) -> (tensor<16xi8>, tensor<16xi8>) {
  %low = arith.constant dense<0.0> : tensor<16xf32>
  %high = arith.constant dense<255.0> : tensor<16xf32>
  %whole = math.roundeven %x : tensor<16xf32>
  %above = arith.maximumf %whole, %low : tensor<16xf32>
  %loose = arith.fptosi %above : tensor<16xf32> to tensor<16xi32>
  %wrapped = arith.trunci %loose : tensor<16xi32> to tensor<16xi8>
  %within = arith.minimumf %above, %high : tensor<16xf32>
  %wide = arith.fptosi %within : tensor<16xf32> to tensor<16xi32>
  %levels = arith.trunci %wide : tensor<16xi32> to tensor<16xi8>
  return %wrapped, %levels : tensor<16xi8>, tensor<16xi8>
}
