// RUN: rm -rf %t && split-file %s %t

// RUN: fusec run %model 2>&1 | FileCheck %s --check-prefix=DEFAULT
// DEFAULT: note: no size was given, so n = 16
// DEFAULT: note: using random values (seed 0) for x: f32[16, 3], a=b/c: f32[16, 3]

// RUN: fusec run %model --print --seed 7 > %t/first
// RUN: fusec run %model --print --seed 7 | diff - %t/first
// RUN: fusec run %model --print --seed 8 | not diff - %t/first

// A given input fixes the sizes of the others, through arithmetic too.
// RUN: fusec run %S/Inputs/arrays.mlir --output %t
// RUN: fusec run %t/related.mlir --input arg1=%t/2.npy 2>&1 | FileCheck %s --check-prefix=RELATED
// RELATED-NOT: no size was given
// RELATED:     for arg0: f32[2]{{$}}

// RUN: fusec run %t/guarded.mlir 2>&1 | FileCheck %s --check-prefix=GUARDED
// GUARDED: no size was given, so n = 64, m = 5, k = 69

// RUN: fusec run %t/integers.mlir --print | FileCheck %s --check-prefix=INTEGERS
// INTEGERS:      i32[64]
// INTEGERS-NEXT: {{^([01] ){63}[01]$}}
// INTEGERS-NEXT: f32[64]

//--- related.mlir
!longer = tensor<?xf32, #fuse.sizes<n + 1>>
func.func @main(%a: tensor<?xf32, #fuse.sizes<n>>, %b: !longer) -> !longer {
  return %b : !longer
}

//--- guarded.mlir
func.func @main(%a: tensor<?x?x?xf32, #fuse.sizes<n, m, k>>)
    -> tensor<?x?x?xf32, #fuse.sizes<n, m, k>>
    attributes {fuse.symbols = #fuse.symbols<n, m from 1 to 5, k>} {
  fuse.require 20 le n, "the window is 20 wide"
  fuse.require k eq n + m, "the parts must add up"
  return %a : tensor<?x?x?xf32, #fuse.sizes<n, m, k>>
}

//--- integers.mlir
func.func @main(%a: tensor<64xi32>, %b: tensor<64xi32>, %row: tensor<1xf32>, %i: tensor<64xi64>)
    -> (tensor<64xi32>, tensor<64xf32>) {
  %quotient = arith.divsi %a, %b : tensor<64xi32>
  %picked = fuse.gather %row[%i] : tensor<1xf32>[tensor<64xi64>] -> tensor<64xf32>
  return %quotient, %picked : tensor<64xi32>, tensor<64xf32>
}
