// RUN: fusec-opt %s -fuse-expand-math | FileCheck %s --check-prefixes=CHECK,BASE
// RUN: fusec-opt %s -fuse-expand-math="fused-multiply-add rounding half-conversion" \
// RUN:   | FileCheck %s --check-prefixes=CHECK,FULL

// The values are checked in test/unit/math. This checks the form of the code.

// CHECK-LABEL: func.func @hot_functions_do_not_branch
// BASE-NOT:      math.fma
// FULL:          math.fma
// CHECK-NOT:     {{math.(exp|erf|tanh|log)|llvm.cond_br}}
// CHECK:         return
func.func @hot_functions_do_not_branch(%x: vector<8xf32>) -> vector<8xf32> {
  %a = math.exp %x : vector<8xf32>
  %b = math.erf %a : vector<8xf32>
  %c = math.tanh %b : vector<8xf32>
  %d = math.log %c : vector<8xf32>
  return %d : vector<8xf32>
}

// CHECK-LABEL: func.func @huge_angles_take_a_detour
// CHECK:         %[[ANY:.+]] = "llvm.intr.vector.reduce.or"
// CHECK-NEXT:    llvm.cond_br %[[ANY]] weights([1, 1000]), ^[[RARE:bb[0-9]+]], ^[[REST:bb[0-9]+]]
// CHECK-NEXT:  ^[[RARE]]:
// CHECK:         arith.mului_extended
// CHECK:         llvm.br ^[[REST]]
func.func @huge_angles_take_a_detour(%x: vector<3xf64>) -> vector<3xf64> {
  %y = math.sin %x : vector<3xf64>
  return %y : vector<3xf64>
}

// CHECK-LABEL: func.func @rounding
// BASE-NOT:      math.floor
// FULL-NEXT:     math.floor
// CHECK:         return
func.func @rounding(%x: f32) -> f32 {
  %y = math.floor %x : f32
  return %y : f32
}

// CHECK-LABEL: func.func @relu
// CHECK-NEXT:    %[[ZERO:.+]] = arith.constant 0.0
// CHECK-NEXT:    %[[BELOW:.+]] = arith.cmpf ole, %arg0, %[[ZERO]]
// CHECK-NEXT:    %[[Y:.+]] = arith.select %[[BELOW]], %[[ZERO]], %arg0
// CHECK-NEXT:    return %[[Y]]
func.func @relu(%x: f32) -> f32 {
  %zero = arith.constant 0.0 : f32
  %y = arith.maximumf %zero, %x : f32
  return %y : f32
}

// CHECK-LABEL: func.func @square
// CHECK:         %[[Y:.+]] = arith.mulf %arg0, %arg0
// CHECK-NEXT:    return %[[Y]]
func.func @square(%x: f32) -> f32 {
  %two = arith.constant 2.0 : f32
  %y = math.powf %x, %two : f32
  return %y : f32
}

// The use comes before the definition in the text, but not at run time.
// CHECK-LABEL: llvm.func @no_brain_float_remains
// CHECK-NOT:     bf16
// CHECK:         arith.addf {{.*}} : vector<2xf32>
// CHECK-NOT:     bf16
llvm.func @no_brain_float_remains(%bits: vector<2xi16>, %which: i1) -> vector<2xi16> {
  llvm.br ^first
^second:
  %sum = arith.addf %negated, %picked : vector<2xbf16>
  %result = arith.bitcast %sum : vector<2xbf16> to vector<2xi16>
  llvm.return %result : vector<2xi16>
^first:
  %x = arith.bitcast %bits : vector<2xi16> to vector<2xbf16>
  %constant = arith.constant dense<[1.0, 2.0]> : vector<2xbf16>
  %negated = arith.negf %x : vector<2xbf16>
  %picked = arith.select %which, %x, %constant : vector<2xbf16>
  llvm.br ^second
}

// CHECK-LABEL: func.func @half_is_only_converted
// BASE-NOT:      f16
// FULL-NEXT:     %[[HALF:.+]] = arith.bitcast %arg0 : i16 to f16
// FULL-NEXT:     %[[WIDE:.+]] = arith.extf %[[HALF]] : f16 to f32
// FULL-NEXT:     %[[ROOT:.+]] = math.sqrt %[[WIDE]] : f32
// FULL-NEXT:     %[[ROUNDED:.+]] = arith.truncf %[[ROOT]] : f32 to f16
// FULL-NEXT:     arith.bitcast %[[ROUNDED]] : f16 to i16
// CHECK:         return
func.func @half_is_only_converted(%bits: i16) -> i16 {
  %x = arith.bitcast %bits : i16 to f16
  %y = math.sqrt %x : f16
  %result = arith.bitcast %y : f16 to i16
  return %result : i16
}

// CHECK-LABEL: func.func @flags_are_dropped
// CHECK-NOT:     {{fastmath|overflow|exact|to_nearest_even}}
// CHECK:         return
func.func @flags_are_dropped(%x: f64, %n: i32) -> (f32, i32) {
  %sum = arith.addf %x, %x fastmath<fast> : f64
  %y = arith.truncf %sum to_nearest_even : f64 to f32
  %product = arith.muli %n, %n overflow<nsw, nuw> : i32
  %m = arith.divsi %product, %n exact : i32
  return %y, %m : f32, i32
}

// CHECK-LABEL: func.func @harmless_constants_need_no_guard
// CHECK-NEXT:    %[[THREE:.+]] = arith.constant 3
// CHECK-NEXT:    %[[A:.+]] = arith.divsi %arg0, %[[THREE]]
// CHECK-NEXT:    %[[B:.+]] = arith.shli %[[A]], %[[THREE]]
// CHECK-NEXT:    return %[[B]]
func.func @harmless_constants_need_no_guard(%n: i64) -> i64 {
  %three = arith.constant 3 : i64
  %a = arith.divsi %n, %three : i64
  %b = arith.shli %a, %three : i64
  return %b : i64
}

// CHECK-LABEL: func.func @other_ops_are_left_alone
// CHECK-NEXT:    math.exp %arg0 : tensor<4xf32>
// CHECK-NEXT:    llvm.sdiv %arg1, %arg1
func.func @other_ops_are_left_alone(%x: tensor<4xf32>, %n: i64) -> (tensor<4xf32>, i64) {
  %y = math.exp %x : tensor<4xf32>
  %m = llvm.sdiv %n, %n : i64
  return %y, %m : tensor<4xf32>, i64
}

// CHECK-LABEL: func.func @a_relu_of_bf16_is_not_rounded
// CHECK-NOT:     arith.addi
// CHECK:         return
func.func @a_relu_of_bf16_is_not_rounded(%x: vector<2xbf16>, %keep: vector<2xi1>) -> vector<2xbf16> {
  %zero = arith.constant dense<0.0> : vector<2xf32>
  %wide = arith.extf %x : vector<2xbf16> to vector<2xf32>
  %kept = arith.select %keep, %wide, %zero : vector<2xi1>, vector<2xf32>
  %y = arith.truncf %kept : vector<2xf32> to vector<2xbf16>
  return %y : vector<2xbf16>
}

// One power of two scales the result, where exp needs two.
// CHECK-LABEL: func.func @exp_of_no_positive_number
// CHECK:         arith.shli
// CHECK-NOT:     arith.shli
// CHECK:         return
func.func @exp_of_no_positive_number(%x: vector<8xf32>) -> vector<8xf32> {
  %y = math.exp %x {fusec.not_positive} : vector<8xf32>
  return %y : vector<8xf32>
}
