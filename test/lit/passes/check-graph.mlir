// RUN: fusec-opt %s -fuse-check-graph | FileCheck %s

// CHECK-LABEL: func.func @proved_views_need_no_guard
// CHECK-NOT:     fuse.require
func.func @proved_views_need_no_guard(%x: tensor<?x?xf32, #fuse.sizes<m, n>>, %y: tensor<4xf32>) {
  %flat = fuse.view %x (k) -> (k floordiv n, k mod n)
      : tensor<?x?xf32, #fuse.sizes<m, n>> -> tensor<?xf32, #fuse.sizes<m * n>>
  %reflected = fuse.view %y (i) -> (max(i - 3, 3 - i)) : tensor<4xf32> -> tensor<7xf32>
  return
}

// CHECK-LABEL: func.func @open_questions_become_guards
// CHECK:         fuse.require 0 le {{.*}}n - 6{{.*}}, "the view reads indices 2 to 5 of axis 0, whose size is n
// CHECK:         fuse.require 0 le n - 1, "the size n - 1 is negative
func.func @open_questions_become_guards(%x: tensor<?xf32, #fuse.sizes<n>>) {
  %some = fuse.view %x (i) -> (i + 2) : tensor<?xf32, #fuse.sizes<n>> -> tensor<4xf32>
  %rest = fuse.view %x (i) -> (i + 1) : tensor<?xf32, #fuse.sizes<n>> -> tensor<?xf32, #fuse.sizes<n - 1>>
  return
}
