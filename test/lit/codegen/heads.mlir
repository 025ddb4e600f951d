// The heads of attention are short pieces of wide rows, so a matmul fetches the next ahead of time.
// RUN: fusec compile %s --cpu=x86-64-v3 --emit=llvm | FileCheck %s
// RUN: fusec verify %s

// With a single tile of rows, nothing else is prefetched. Each line spans two cache lines.
// CHECK-COUNT-4: call void @llvm.prefetch
func.func @main(%x: tensor<5x3x2x32xf32>) -> tensor<3x5x5xf32> {
  %q = fuse.view %x (h, i, f) -> (i, h, 0, f) : tensor<5x3x2x32xf32> -> tensor<3x5x32xf32>
  %k = fuse.view %x (h, i, f) -> (i, h, 1, f) : tensor<5x3x2x32xf32> -> tensor<3x5x32xf32>
  %s = fuse.contract "hif,hjf->hij" %q, %k
      : tensor<3x5x32xf32>, tensor<3x5x32xf32> -> tensor<3x5x5xf32>
  return %s : tensor<3x5x5xf32>
}
