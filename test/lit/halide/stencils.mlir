// RUN: split-file %s %t

// Two stencils become one kernel, whose values are those of the interpreter.
// RUN: fusec explain %t/large.mlir | FileCheck %s --check-prefix=JOINED
// RUN: fusec verify %t/symbolic.mlir --dim n=70 --dim m=45
// JOINED: 1 kernel after
// JOINED: kernel stencil_{{[0-9]}}: stencil
// JOINED: runs through Halide {{.*}}, in 2 stages

// Sizes at which nothing is left, or less than a vector.
// RUN: fusec verify %t/symbolic.mlir --dim n=4 --dim m=45
// RUN: fusec verify %t/symbolic.mlir --dim n=9 --dim m=3

// What is printed compiles again.
// RUN: fusec compile %t/symbolic.mlir --emit=fused -o %t/fused.mlir
// RUN: fusec explain %t/fused.mlir | FileCheck %s --check-prefix=JOINED
// RUN: fusec compile %t/large.mlir --save-graphs %t/graphs --emit=fused -o %t/fused.mlir
// RUN: fusec explain %t/graphs/7-scheduled.mlir --no-halide | FileCheck %s --check-prefix=NATIVE
// NATIVE: schedule across_rows

// RUN: fusec explain %t/large.mlir --no-halide | FileCheck %s --check-prefix=APART
// RUN: fusec explain %t/small.mlir | FileCheck %s --check-prefixes=APART,SMALL
// APART-NOT: through Halide
// SMALL: not fused: {{.*}}a stencil kernel would save too little

// No float op may be contracted or reordered.
// RUN: fusec compile %t/large.mlir --cpu=x86-64-v3 --emit=llvm -o %t/large.ll
// RUN: FileCheck %s --check-prefix=LLVM --input-file=%t/large.ll \
// RUN:   --implicit-check-not='{{ (fast|contract|reassoc|nnan|ninf|nsz) }}'
// LLVM: define {{.*}} @stencil_{{[0-9]}}_v0
// LLVM: fadd <16 x float>

// An installation without the back end runs the same graph natively, and says what it lacks.
// RUN: rm -rf %t/bare && mkdir -p %t/bare && cp %build/lib/libfusec.so* %t/bare
// DEFINE: %{bare} = env LD_PRELOAD=%t/bare/libfusec.so fusec
// RUN: %{bare} explain %t/large.mlir | FileCheck %s --check-prefixes=APART,MISSING
// RUN: %{bare} verify %t/symbolic.mlir --dim n=70 --dim m=45
// RUN: not %{bare} run --target=opencl %t/small.mlir 2>&1 | FileCheck %s --check-prefix=OPENCL
// MISSING: a stencil kernel could be {{.*}}x as fast, but {{.*}} is missing; {{.*}}fusec[halide]
// OPENCL: error: the target 'opencl' needs Halide, but {{.*}} is missing

// RUN: clang -shared %t/other.c -o %t/bare/libfusec-halide.so
// RUN: %{bare} explain %t/large.mlir | FileCheck %s --check-prefixes=APART,OTHER
// OTHER: was built for another version of fusec

// RUN: echo > %t/bare/libfusec-halide.so
// RUN: %{bare} explain %t/large.mlir | FileCheck %s --check-prefixes=APART,BROKEN
// BROKEN: Halide does not load

//--- other.c
int fusec_halide_interface(void) { return -1; }
const void *fusec_halide;

//--- large.mlir
!x = tensor<1004x1000xf32>
!a = tensor<1002x1000xf32>
!b = tensor<1000x1000xf32>
func.func @main(%x: !x) -> !b {
  %a0 = fuse.view %x (i, j) -> (i + 0, j) : !x -> !a
  %a1 = fuse.view %x (i, j) -> (i + 1, j) : !x -> !a
  %a2 = fuse.view %x (i, j) -> (i + 2, j) : !x -> !a
  %a3 = arith.mulf %a0, %a1 : !a
  %a4 = arith.addf %a3, %a2 : !a
  %a = math.cbrt %a4 : !a
  %b0 = fuse.view %a (i, j) -> (i + 0, j) : !a -> !b
  %b1 = fuse.view %a (i, j) -> (i + 1, j) : !a -> !b
  %b2 = fuse.view %a (i, j) -> (i + 2, j) : !a -> !b
  %b3 = arith.mulf %b0, %b1 : !b
  %b4 = arith.addf %b3, %b2 : !b
  %b = arith.negf %b4 : !b
  return %b : !b
}

//--- small.mlir
!x = tensor<104x100xf32>
!a = tensor<102x100xf32>
!b = tensor<100x100xf32>
func.func @main(%x: !x) -> !b {
  %a0 = fuse.view %x (i, j) -> (i + 0, j) : !x -> !a
  %a1 = fuse.view %x (i, j) -> (i + 1, j) : !x -> !a
  %a2 = fuse.view %x (i, j) -> (i + 2, j) : !x -> !a
  %a3 = arith.mulf %a0, %a1 : !a
  %a4 = arith.addf %a3, %a2 : !a
  %a = math.cbrt %a4 : !a
  %b0 = fuse.view %a (i, j) -> (i + 0, j) : !a -> !b
  %b1 = fuse.view %a (i, j) -> (i + 1, j) : !a -> !b
  %b2 = fuse.view %a (i, j) -> (i + 2, j) : !a -> !b
  %b3 = arith.mulf %b0, %b1 : !b
  %b4 = arith.addf %b3, %b2 : !b
  %b = arith.negf %b4 : !b
  return %b : !b
}

//--- symbolic.mlir
!x = tensor<?x?xf32, #fuse.sizes<n, m>>
!a = tensor<?x?xf32, #fuse.sizes<n - 2, m>>
!b = tensor<?x?xf32, #fuse.sizes<n - 4, m>>
func.func @main(%x: !x) -> !b attributes {fuse.symbols = #fuse.symbols<n from 4, m>} {
  %a0 = fuse.view %x (i, j) -> (i + 0, j) : !x -> !a
  %a1 = fuse.view %x (i, j) -> (i + 1, j) : !x -> !a
  %a2 = fuse.view %x (i, j) -> (i + 2, j) : !x -> !a
  %a3 = arith.mulf %a0, %a1 : !a
  %a4 = arith.addf %a3, %a2 : !a
  %a = math.cbrt %a4 : !a
  %b0 = fuse.view %a (i, j) -> (i + 0, j) : !a -> !b
  %b1 = fuse.view %a (i, j) -> (i + 1, j) : !a -> !b
  %b2 = fuse.view %a (i, j) -> (i + 2, j) : !a -> !b
  %b3 = arith.mulf %b0, %b1 : !b
  %b4 = arith.addf %b3, %b2 : !b
  %b = arith.negf %b4 : !b
  return %b : !b
}
