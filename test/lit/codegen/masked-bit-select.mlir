// With AVX-512, LLVM 22 can merge a choice of bits and a choice of lanes into a wrong instruction.
// RUN: split-file %s %t
// RUN: fusec verify %t/sign.mlir
// RUN: fusec verify %t/magnitude.mlir
// RUN: fusec verify %t/bits.mlir
// RUN: fusec verify %t/bits.mlir --target=cuda-sim

//--- sign.mlir
!t = tensor<16xf32>
func.func @main(%a: !t, %b: !t) -> !t {
  %less = arith.cmpf olt, %a, %b : !t
  %signed = math.copysign %a, %b : !t
  %y = arith.select %less, %signed, %b : tensor<16xi1>, !t
  return %y : !t
}

//--- magnitude.mlir
!t = tensor<1024xf32>
func.func @main(%a: !t, %b: !t) -> !t {
  %less = arith.cmpf olt, %a, %b : !t
  %signed = math.copysign %a, %b : !t
  %y = arith.select %less, %signed, %a : tensor<1024xi1>, !t
  return %y : !t
}

//--- bits.mlir
!t = tensor<16xf32>
!i = tensor<16xi32>
func.func @main(%a: !t, %b: !t) -> !i {
  %less = arith.cmpf olt, %a, %b : !t
  %x = arith.bitcast %b : !t to !i
  %size = math.absf %a : !t
  %low = arith.bitcast %size : !t to !i
  %top = arith.constant dense<-2147483648> : !i
  %sign = arith.andi %x, %top : !i
  %both = arith.ori %sign, %low : !i
  %y = arith.select %less, %both, %x : tensor<16xi1>, !i
  return %y : !i
}
