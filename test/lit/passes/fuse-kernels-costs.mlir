// Whether a value is stored or computed again follows the target's rates.
// RUN: fusec-opt %s -fuse-kernels | FileCheck %s --check-prefix=STORED --implicit-check-not=fuse.kernel
// RUN: fusec-opt %s -fuse-kernels=additions-per-cycle=1000 | FileCheck %s --check-prefix=AGAIN --implicit-check-not=fuse.kernel

// STORED-COUNT-2: fuse.kernel
// AGAIN:          fuse.kernel
!square = tensor<512x512xf32>
func.func @read_twice(%x: !square) -> !square {
  %a = math.exp %x : !square
  %b = math.tanh %a : !square
  %t = fuse.view %b (i, j) -> (j, i) : !square -> !square
  %y = arith.addf %b, %t : !square
  return %y : !square
}
