// RUN: split-file %s %t

// RUN: fusec verify --target=opencl %examples/add_layernorm.mlir
// RUN: fusec verify --target=opencl %examples/embedding_bag.mlir
// RUN: fusec verify --target=opencl %examples/masked_softmax.mlir
// RUN: fusec verify --target=opencl %examples/mlp.mlir

// A work-group shares a long row.
// RUN: fusec explain --target=opencl %examples/add_layernorm.mlir | FileCheck %s --check-prefix=ROWS
// RUN: fusec compile --target=opencl %examples/add_layernorm.mlir --emit=asm -o %t/rows.cl
// RUN: FileCheck %s --check-prefix=SOURCE --input-file=%t/rows.cl
// ROWS: 1 kernel after, for OpenCL on
// ROWS: schedule along_row
// SOURCE: FP_CONTRACT OFF
// SOURCE: barrier(

// Halide would make one cast of the two, which C leaves undefined above 255.
// RUN: fusec compile --target=opencl %t/casts.mlir --emit=asm -o %t/casts.cl
// RUN: FileCheck %s --check-prefix=CASTS --input-file=%t/casts.cl
// CASTS: uint [[WIDE:_[0-9]+]] = (uint)(_
// CASTS: (uchar)([[WIDE]])

// Halide loses track of a chunk's length where the row's has a division.
// RUN: fusec verify --target=opencl %t/halves.mlir --dim m=301

// A scan runs on the CPU, between kernels of the device.
// RUN: fusec explain --target=opencl %t/scan.mlir | FileCheck %s --check-prefix=SCAN
// RUN: fusec verify --target=opencl %t/scan.mlir
// RUN: fusec bench --target=opencl %t/scan.mlir --seconds=0 | FileCheck %s --check-prefix=BENCH
// SCAN: 3 kernels after
// SCAN-NOT: runs
// SCAN: kernel scan_1
// SCAN: runs on the CPU, since OpenCL has no kernel for a scan
// SCAN-NOT: runs
// BENCH: scan_1

// RUN: not fusec run --target=opencl %t/gather.mlir 2>&1 | FileCheck %s --check-prefix=GATHER
// RUN: not fusec run --target=opencl %t/divide.mlir 2>&1 | FileCheck %s --check-prefix=DIVIDE
// GATHER: gather.mlir:4:8: index {{[0-9]+}} is out of range for an axis of size 5
// DIVIDE: divide.mlir:4:8: integer division by zero

// RUN: not fusec run --target=opencl --device=99 %t/scan.mlir 2>&1 | FileCheck %s --check-prefix=DEVICE
// DEVICE: there is no OpenCL device 99; choose one with --device, where 0 is '

// RUN: mkdir -p %t/none
// RUN: env OCL_ICD_VENDORS=%t/none not fusec run --target=opencl %t/scan.mlir 2>&1 \
// RUN:   | FileCheck %s --check-prefix=PLATFORM
// PLATFORM: there is no OpenCL platform; install {{.*}}pocl-opencl-icd

//--- casts.mlir
func.func @main(%x: tensor<99xf64>) -> tensor<99xi8> {
  %wide = arith.fptoui %x : tensor<99xf64> to tensor<99xi32>
  %narrow = arith.trunci %wide : tensor<99xi32> to tensor<99xi8>
  return %narrow : tensor<99xi8>
}

//--- halves.mlir
!x = tensor<?x3xf32, #fuse.sizes<m>>
!half = tensor<?x3xf32, #fuse.sizes<m - m floordiv 2>>
func.func @main(%x: !x) -> tensor<3xf32> {
  %half = fuse.view %x (i, j) -> (i + m floordiv 2, j) : !x -> !half
  %sum = fuse.reduce sum %half [0] : !half -> tensor<3xf32>
  return %sum : tensor<3xf32>
}

//--- scan.mlir
func.func @main(%x: tensor<70x9xi32>) -> tensor<i32> {
  %rows = fuse.reduce sum %x [1] : tensor<70x9xi32> -> tensor<70xi32>
  %totals = fuse.scan sum %rows [0] : tensor<70xi32>
  %most = fuse.reduce max %totals [0] : tensor<70xi32> -> tensor<i32>
  return %most : tensor<i32>
}

//--- gather.mlir
func.func @main(%table: tensor<5xf32>) -> tensor<100xf32> {
  %wide = fuse.iota (i) -> (i) : tensor<100xi64>
  %ids = arith.addi %wide, %wide : tensor<100xi64>
  %y = fuse.gather %table[%ids] : tensor<5xf32>[tensor<100xi64>] -> tensor<100xf32>
  return %y : tensor<100xf32>
}

//--- divide.mlir
func.func @main(%x: tensor<100xi64>) -> tensor<100xi64> {
  // Zero at the very last element.
  %left = fuse.iota (i) -> (99 - i) : tensor<100xi64>
  %y = arith.divsi %x, %left : tensor<100xi64>
  return %y : tensor<100xi64>
}
