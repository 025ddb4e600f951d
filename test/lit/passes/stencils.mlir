// RUN: fusec-opt %s -fuse-stencils | FileCheck %s --implicit-check-not=fuse.kernel

// CHECK-LABEL: func.func @large_stencils_join
// CHECK:         fuse.kernel "stencil_1"(%arg0) {{.*}}variants
// CHECK:           math.cbrt
// CHECK:           arith.negf
func.func @large_stencils_join(%x: tensor<1004x1000xf32>) -> tensor<1000x1000xf32> {
  %k0 = fuse.kernel "map_0"(%x) : (tensor<1004x1000xf32>) -> tensor<1002x1000xf32> {
  ^bb0(%in: tensor<1004x1000xf32>):
    %top = fuse.view %in (i, j) -> (i, j) : tensor<1004x1000xf32> -> tensor<1002x1000xf32>
    %middle = fuse.view %in (i, j) -> (i + 1, j) : tensor<1004x1000xf32> -> tensor<1002x1000xf32>
    %bottom = fuse.view %in (i, j) -> (i + 2, j) : tensor<1004x1000xf32> -> tensor<1002x1000xf32>
    %product = arith.mulf %top, %middle : tensor<1002x1000xf32>
    %sum = arith.addf %product, %bottom : tensor<1002x1000xf32>
    %y = math.cbrt %sum : tensor<1002x1000xf32>
    fuse.yield %y : tensor<1002x1000xf32>
  }
  %k1 = fuse.kernel "map_1"(%k0) : (tensor<1002x1000xf32>) -> tensor<1000x1000xf32> {
  ^bb0(%in: tensor<1002x1000xf32>):
    %top = fuse.view %in (i, j) -> (i, j) : tensor<1002x1000xf32> -> tensor<1000x1000xf32>
    %middle = fuse.view %in (i, j) -> (i + 1, j) : tensor<1002x1000xf32> -> tensor<1000x1000xf32>
    %bottom = fuse.view %in (i, j) -> (i + 2, j) : tensor<1002x1000xf32> -> tensor<1000x1000xf32>
    %product = arith.mulf %top, %middle : tensor<1000x1000xf32>
    %sum = arith.addf %product, %bottom : tensor<1000x1000xf32>
    %y = arith.negf %sum : tensor<1000x1000xf32>
    fuse.yield %y : tensor<1000x1000xf32>
  }
  return %k1 : tensor<1000x1000xf32>
}

// CHECK-LABEL: func.func @small_ones_are_not_worth_compiling
// CHECK:         fuse.kernel "map_0"
// CHECK:         fuse.kernel "map_1"
func.func @small_ones_are_not_worth_compiling(%x: tensor<104x100xf32>) -> tensor<100x100xf32> {
  %k0 = fuse.kernel "map_0"(%x) : (tensor<104x100xf32>) -> tensor<102x100xf32> {
  ^bb0(%in: tensor<104x100xf32>):
    %top = fuse.view %in (i, j) -> (i, j) : tensor<104x100xf32> -> tensor<102x100xf32>
    %middle = fuse.view %in (i, j) -> (i + 1, j) : tensor<104x100xf32> -> tensor<102x100xf32>
    %bottom = fuse.view %in (i, j) -> (i + 2, j) : tensor<104x100xf32> -> tensor<102x100xf32>
    %product = arith.mulf %top, %middle : tensor<102x100xf32>
    %sum = arith.addf %product, %bottom : tensor<102x100xf32>
    %y = math.cbrt %sum : tensor<102x100xf32>
    fuse.yield %y : tensor<102x100xf32>
  }
  %k1 = fuse.kernel "map_1"(%k0) : (tensor<102x100xf32>) -> tensor<100x100xf32> {
  ^bb0(%in: tensor<102x100xf32>):
    %top = fuse.view %in (i, j) -> (i, j) : tensor<102x100xf32> -> tensor<100x100xf32>
    %middle = fuse.view %in (i, j) -> (i + 1, j) : tensor<102x100xf32> -> tensor<100x100xf32>
    %bottom = fuse.view %in (i, j) -> (i + 2, j) : tensor<102x100xf32> -> tensor<100x100xf32>
    %product = arith.mulf %top, %middle : tensor<100x100xf32>
    %sum = arith.addf %product, %bottom : tensor<100x100xf32>
    %y = arith.negf %sum : tensor<100x100xf32>
    fuse.yield %y : tensor<100x100xf32>
  }
  return %k1 : tensor<100x100xf32>
}
