// RUN: fusec explain %s 2>&1 | FileCheck %s --implicit-check-not=note
// RUN: fusec explain %s --dim n=8 | FileCheck %s --check-prefix=SIZED
// RUN: fusec explain %s --no-fuse | FileCheck %s --check-prefix=UNFUSED
// RUN: fusec explain %s --json | FileCheck %s --check-prefix=JSON

// CHECK:      explain.mlir: 3 ops before fusion, 2 kernels after
// CHECK-NEXT: input x: f32[n, 64]
// CHECK:      guard: {{.*}}at most 512 rows
// CHECK:      kernel [[FIRST:.+]]: matmul, 2 ops
// CHECK-NEXT:   from {{.*}}explain.mlir:[[@LINE+24]]
// CHECK:        ops      contract, exp
// CHECK-NEXT:   reads    input x: f32[n, 64]
// CHECK:        writes   [[FIRST]]: f32[n, 64]
// CHECK-NEXT:   schedule
// CHECK:      kernel {{.+}}: matmul, 1 op
// CHECK:        reads    [[FIRST]]: f32[n, 64]
// CHECK-NEXT:   not fused: {{.+}}

// SIZED: sizes: n = 8
// SIZED: schedule {{.*}} (chosen)
// SIZED: cost     {{[0-9]+}} bytes, {{[0-9]+}} operations

// UNFUSED: 3 ops before fusion, 3 kernels after

// JSON:         "init": [
// JSON:         "kernels": [
// JSON-COUNT-2:   "kind": "matmul"
// JSON-NOT:       "kind"
// JSON:         "ops": 3

!rows = tensor<?x64xf32, #fuse.sizes<n>>
func.func @main(%x: !rows {fuse.name = "x"}, %w: tensor<64x64xf32>) -> !rows {
  fuse.require n le 512, "at most 512 rows"
  %a = fuse.contract "mk,kn->mn" %x, %w : !rows, tensor<64x64xf32> -> !rows
  %b = math.exp %a : !rows
  %c = fuse.contract "mk,kn->mn" %b, %w : !rows, tensor<64x64xf32> -> !rows
  return %c : !rows
}
