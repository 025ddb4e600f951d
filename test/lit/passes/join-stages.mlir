// RUN: fusec-opt %s -fuse-expand-composites -fuse-simplify -fuse-kernels -fuse-print-stages=one-pass -o /dev/null | FileCheck %s

!t = tensor<8x1000xf32>
!r = tensor<8xf32>
!h = tensor<8x1000xbf16>
!hr = tensor<8xbf16>

// CHECK-LABEL: kernel
// CHECK:      stage 0
// CHECK-NEXT:   %0 = load
// CHECK-NEXT:   %1 = reduce max %0
// CHECK-NEXT:   %2 = reduce scaled sum of exp %0
// CHECK-NEXT: %3 = finish %2 relative to %1
// CHECK:      stage 1
// CHECK-NOT:  stage 2
func.func @softmax(%x: !t) -> !t {
  %y = fuse.composite "softmax"(%x) {axes = array<i64: 1>} : (!t) -> !t
  return %y : !t
}

// CHECK-LABEL: kernel
// CHECK:     reduce moments
// CHECK:     finish %{{[0-9]+}} relative to %[[MEAN:[0-9]+]] :
// CHECK:     finish %{{[0-9]+}} relative to %[[MEAN]], times
// CHECK-NOT: stage 1
func.func @variance(%x: !t) -> !r {
  %y = fuse.composite "variance"(%x) {axes = array<i64: 1>} : (!t) -> !r
  return %y : !r
}

// Nothing else needs the maximum, so it goes.
// CHECK-LABEL: kernel
// CHECK:      stage 0
// CHECK-NEXT:   %0 = load
// CHECK-NEXT:   %1 = convert %0
// CHECK-NEXT:   %2 = index d1
// CHECK-NEXT:   %3 = reduce min %2 where %1 is at its max
// CHECK-NEXT: store %3
func.func @argmax(%x: !h) -> tensor<8xi64> {
  %y = fuse.composite "argmax"(%x) {axis = 1} : (!h) -> tensor<8xi64>
  return %y : tensor<8xi64>
}

// CHECK-LABEL: kernel
// CHECK: stage 1
// CHECK: reduce sum
func.func @shifted_by_another_maximum(%x: !t, %z: !t) -> !r {
  %top = fuse.reduce max %z [1] : !t -> !r
  %tops = fuse.view %top (i, j) -> (i) : !r -> !t
  %d = arith.subf %x, %tops : !t
  %e = math.exp %d : !t
  %y = fuse.reduce sum %e [1] : !t -> !r
  return %y : !r
}

// One pass could not round each term as this graph does.
// CHECK-LABEL: kernel
// CHECK: stage 1
// CHECK: reduce sum
func.func @narrow_terms(%x: !h) -> !hr {
  %top = fuse.reduce max %x [1] : !h -> !hr
  %tops = fuse.view %top (i, j) -> (i) : !hr -> !h
  %d = arith.subf %x, %tops : !h
  %e = arith.mulf %d, %d : !h
  %y = fuse.reduce sum %e [1] : !h -> !hr
  return %y : !hr
}

// The second stage is needed for its store anyway.
// CHECK-LABEL: kernel
// CHECK: stage 1
// CHECK: reduce sum
func.func @last_stage_stores(%x: !t) -> (!t, !r) {
  %top = fuse.reduce max %x [1] : !t -> !r
  %tops = fuse.view %top (i, j) -> (i) : !r -> !t
  %d = arith.subf %x, %tops : !t
  %e = math.exp %d : !t
  %y = fuse.reduce sum %e [1] : !t -> !r
  return %e, %y : !t, !r
}

// The maximum is guarded against infinities here, which does not matter.
// CHECK-LABEL: kernel
// CHECK:     reduce scaled sum of exp
// CHECK-NOT: stage 1
func.func @logsumexp(%x: !t) -> !r {
  %y = fuse.composite "logsumexp"(%x) {axes = array<i64: 1>} : (!t) -> !r
  return %y : !r
}

// CHECK-LABEL: kernel
// CHECK:     reduce moments
// CHECK-NOT: stage 1
func.func @written_with_a_power(%x: !t) -> !r {
  %mean = fuse.composite "mean"(%x) {axes = array<i64: 1>} : (!t) -> !r
  %means = fuse.view %mean (i, j) -> (i) : !r -> !t
  %d = arith.subf %x, %means : !t
  %two = arith.constant dense<2.0> : !t
  %square = math.powf %d, %two : !t
  %y = fuse.reduce sum %square [1] : !t -> !r
  return %y : !r
}
