// RUN: fusec-opt %s -split-input-file -fuse-infer-sizes -fuse-check-graph -fuse-kernels -fuse-schedule=cpu=x86-64-v4 | FileCheck %s
// RUN: fusec-opt %s -split-input-file -fuse-infer-sizes -fuse-kernels -fuse-schedule-gpu=arch=sm_80 | FileCheck %s --check-prefix=GPU
// RUN: fusec-opt %s -split-input-file -fuse-infer-sizes -fuse-kernels -fuse-print-stages -o /dev/null | FileCheck %s --check-prefix=STAGES

// CHECK-LABEL: func.func @keys_fuse_and_readers_do_not
// CHECK:         fuse.kernel "sort_0"{{.*}}cpu_sort<lanes = 8, vectors = 8, pitch = 16>]
// CHECK:           arith.negf
// CHECK:           fuse.sort
// CHECK:         fuse.kernel "map_1"{{.*}}#fuse.reason<shared_sort>
// GPU-LABEL:   func.func @keys_fuse_and_readers_do_not
// GPU:           cuda_sort<run = 16>]
// STAGES:      for each row d0 < 7:
// STAGES:        store the first 3 positions by descending %1 to out0[d0 + d1 * 7]
func.func @keys_fuse_and_readers_do_not(%x: tensor<12x7xf32>) -> tensor<3x7xi64> {
  %keys = arith.negf %x : tensor<12x7xf32>
  %order = fuse.sort descending %keys [0] : tensor<12x7xf32> -> tensor<3x7xi64>
  %y = arith.addi %order, %order : tensor<3x7xi64>
  return %y : tensor<3x7xi64>
}

// -----

// CHECK-LABEL: func.func @a_bare_size_sorts_all
// CHECK-SAME:    -> tensor<?xi64, #fuse.sizes<s0>>
// CHECK:         fuse.require {{.*}}fewer than 2^31 elements
// CHECK:         cpu_sort<{{[^>]*}}split = true, when = {{.*}}cpu_sort<lanes = 8, vectors = 8, pitch = 0>]
// GPU-LABEL:   func.func @a_bare_size_sorts_all
// GPU:           cuda_sort<run = 32, when = {{.*}}cuda_sort<run = 2048, split = true>]
func.func @a_bare_size_sorts_all(%x: tensor<?xi8>) -> tensor<?xi64> {
  %order = fuse.sort unsigned %x [0] : tensor<?xi8> -> tensor<?xi64>
  return %order : tensor<?xi64>
}
