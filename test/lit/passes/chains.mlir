// RUN: fusec-opt %s -fuse-expand-composites -fuse-simplify -fuse-kernels -fuse-schedule -o %t.mlir
// RUN: FileCheck %s --input-file=%t.mlir

// Scheduling again makes the chain afresh, and the other passes leave it as it is.
// RUN: fusec-opt %t.mlir -fuse-schedule | diff - %t.mlir
// RUN: fusec-opt %t.mlir -fuse-simplify -fuse-kernels -fuse-stencils | diff - %t.mlir
// RUN: fusec-opt %t.mlir --emit-bytecode | fusec-opt | diff - %t.mlir

// Only the CPU runs chains.
// RUN: fusec-opt %t.mlir -fuse-schedule-gpu | FileCheck %s --check-prefix=APART
// RUN: fusec-opt %t.mlir -fuse-lower-to-loops | FileCheck %s --check-prefix=APART
// RUN: fusec compile %t.mlir --disable chain --emit=fused -o - | FileCheck %s --check-prefix=APART
// APART:     func.func @attention
// APART-NOT: fuse.chain

// RUN: fusec verify %t.mlir
// RUN: fusec explain %s | FileCheck %s --check-prefix=EXPLAIN
// EXPLAIN: kernel matmul_0
// EXPLAIN:   reads    input arg0
// EXPLAIN:   its result goes to the next kernel in blocks of rows
// EXPLAIN: kernel matmul_2
// EXPLAIN:   reads    [[SOFTMAX:[a-z]+_1]]: f32[200, 200]
// EXPLAIN:   remedy: none is needed, since it passes in blocks
// EXPLAIN-NOT: its result goes
// EXPLAIN: kernel {{[a-z]+_3}}
// EXPLAIN:   reads    matmul_2

// CHECK-LABEL: func.func @attention
// CHECK-SAME:    (%[[X:.+]]: tensor<200x8xf32>)
// CHECK-NEXT:    %[[Y:.+]] = fuse.chain(%[[X]]) :
// CHECK-NEXT:    ^bb0(%[[IN:.+]]: tensor<200x8xf32>):
// CHECK-NEXT:      %[[S:.+]] = fuse.kernel "matmul_0"(%[[IN]]) {{.*}}cpu_matmul
// CHECK:           %[[P:.+]] = fuse.kernel "{{.*}}"(%[[S]]) {{.*}}cpu_along_row
// CHECK:           %[[O:.+]] = fuse.kernel "matmul_2"(%[[P]], %[[IN]]) {{.*}}cpu_matmul
// CHECK:           fuse.yield %[[O]]
// CHECK:         fuse.kernel "{{.*}}"(%[[Y]])
!t = tensor<200x8xf32>
!s = tensor<200x200xf32>
func.func @attention(%x: !t) -> tensor<8xf32> {
  %s = fuse.contract "mk,nk->mn" %x, %x : !t, !t -> !s
  %p = fuse.composite "softmax"(%s) {axes = array<i64: 1>} : (!s) -> !s
  %y = fuse.contract "mn,nk->mk" %p, %x : !s, !t -> !t
  %sums = fuse.reduce sum %y [0] : !t -> tensor<8xf32>
  return %sums : tensor<8xf32>
}
