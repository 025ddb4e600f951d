// RUN: fusec-opt %s -fuse-simplify | FileCheck %s

// CHECK-LABEL: func.func @rows_are_dequantised_after_the_gather(
// CHECK-NOT:     arith.{{.*}}tensor<500x64x
// CHECK:         fuse.gather {{.*}} -> tensor<3x64xi8>
// CHECK-NOT:     arith.{{.*}}tensor<500x64x
// CHECK:         fuse.gather {{.*}} -> tensor<3x64xf32>
// CHECK-NEXT:    arith.mulf {{.*}} : tensor<3x64xf32>
// CHECK-NEXT:    return
func.func @rows_are_dequantised_after_the_gather(%bytes: tensor<16000xi8> {fuse.frozen},
    %scales: tensor<500x2xf32> {fuse.frozen}, %ids: tensor<3xi64>) -> tensor<3x64xf32> {
  %twice = fuse.view %bytes (k) -> (k floordiv 2) : tensor<16000xi8> -> tensor<32000xi8>
  %places = fuse.iota (k) -> (4 * (k mod 2)) : tensor<32000xi64>
  %shifts = arith.trunci %places : tensor<32000xi64> to tensor<32000xi8>
  %flat = arith.shrsi %twice, %shifts : tensor<32000xi8>
  %levels = fuse.view %flat (i, j) -> (64 * i + j) : tensor<32000xi8> -> tensor<500x64xi8>
  %steps = arith.sitofp %levels : tensor<500x64xi8> to tensor<500x64xf32>
  %spread = fuse.view %scales (i, j) -> (i, j floordiv 32) : tensor<500x2xf32> -> tensor<500x64xf32>
  %table = arith.mulf %steps, %spread : tensor<500x64xf32>
  %i = fuse.view %ids (i, j) -> (i) : tensor<3xi64> -> tensor<3x64xi64>
  %j = fuse.iota (i, j) -> (j) : tensor<3x64xi64>
  %y = fuse.gather %table[%i, %j] : tensor<500x64xf32>[tensor<3x64xi64>, tensor<3x64xi64>] -> tensor<3x64xf32>
  return %y : tensor<3x64xf32>
}

// CHECK-LABEL: func.func @other_tables_are_computed_first(
// CHECK-COUNT-3: fuse.gather {{.*}} -> tensor<3xf32>
// CHECK-NEXT:    return
func.func @other_tables_are_computed_first(%few: tensor<256xi8>, %many: tensor<9000xi8>,
    %wide: tensor<9000xf32>, %i: tensor<3xi64>) -> (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) {
  %small = arith.sitofp %few : tensor<256xi8> to tensor<256xf32>
  %steps = arith.sitofp %many : tensor<9000xi8> to tensor<9000xf32>
  %costly = math.exp %steps : tensor<9000xf32>
  %no_wider = arith.negf %wide : tensor<9000xf32>
  %a = fuse.gather %small[%i] : tensor<256xf32>[tensor<3xi64>] -> tensor<3xf32>
  %b = fuse.gather %costly[%i] : tensor<9000xf32>[tensor<3xi64>] -> tensor<3xf32>
  %c = fuse.gather %no_wider[%i] : tensor<9000xf32>[tensor<3xi64>] -> tensor<3xf32>
  return %a, %b, %c : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>
}
