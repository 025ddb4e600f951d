// RUN: fusec-opt %s -fuse-simplify | FileCheck %s

!matrix = tensor<?x?xf32, #fuse.sizes<m, n>>
!flat = tensor<?xf32, #fuse.sizes<m * n>>

// CHECK-LABEL: func.func @symbolic_reshapes_cancel(
// CHECK-SAME:    %[[X:[a-z0-9]+]]:
// CHECK-NEXT:    return %[[X]]
func.func @symbolic_reshapes_cancel(%x: !matrix) -> !matrix {
  %flat = fuse.view %x (k) -> (k floordiv n, k mod n) : !matrix -> !flat
  %back = fuse.view %flat (i, j) -> (i * n + j) : !flat -> !matrix
  return %back : !matrix
}

// CHECK-LABEL: func.func @repeated_and_dead_ops
// CHECK-NEXT:    %[[E:.+]] = math.exp
// CHECK-NEXT:    arith.subf %[[E]], %[[E]]
// CHECK-NEXT:    return
func.func @repeated_and_dead_ops(%x: !matrix) -> !matrix {
  %a = math.exp %x : !matrix
  %b = math.exp %x : !matrix
  %dead = math.log %x : !matrix
  // Not zero: infinity minus infinity is NaN.
  %difference = arith.subf %a, %b : !matrix
  return %difference : !matrix
}

// CHECK-LABEL: func.func @only_exact_ops_fold
// CHECK:         %[[C:.+]] = arith.constant dense<7.500000e-01> : tensor<f32>
// CHECK:         %[[E:.+]] = math.exp %[[C]] : tensor<f32>
// CHECK:         fuse.view %[[E]] (d0) -> ()
func.func @only_exact_ops_fold() -> tensor<8xf32> {
  %three = arith.constant dense<3.0> : tensor<8xf32>
  %four = arith.constant dense<4.0> : tensor<8xf32>
  %ratio = arith.divf %three, %four : tensor<8xf32>
  %e = math.exp %ratio : tensor<8xf32>
  return %e : tensor<8xf32>
}

// CHECK-LABEL: func.func @a_gather_at_known_indices_is_a_view
// CHECK-NEXT:    fuse.view %{{.*}} (d0) -> (d0 * 2)
// CHECK-NEXT:    return
func.func @a_gather_at_known_indices_is_a_view(%x: tensor<8xf32>) -> tensor<4xf32> {
  %i = fuse.iota (i) -> (i) : tensor<4xi64>
  %even = arith.addi %i, %i : tensor<4xi64>
  %g = fuse.gather %x[%even] : tensor<8xf32>[tensor<4xi64>] -> tensor<4xf32>
  return %g : tensor<4xf32>
}

// CHECK-LABEL: func.func @a_gather_out_of_range_stays_to_report_it
// CHECK:         fuse.gather
func.func @a_gather_out_of_range_stays_to_report_it(%x: tensor<3xf32>) -> tensor<4xf32> {
  %i = fuse.iota (i) -> (i) : tensor<4xi64>
  %g = fuse.gather %x[%i] : tensor<3xf32>[tensor<4xi64>] -> tensor<4xf32>
  return %g : tensor<4xf32>
}

// CHECK-LABEL: func.func @empty_parts_go(
// CHECK-SAME:    %[[X:[a-z0-9]+]]:
// CHECK-NEXT:    return %[[X]]
func.func @empty_parts_go(%x: tensor<3xf32>, %none: tensor<0xf32>) -> tensor<3xf32> {
  %c = fuse.concat 0 %none, %x : tensor<0xf32>, tensor<3xf32> -> tensor<3xf32>
  return %c : tensor<3xf32>
}

// CHECK-LABEL: func.func @dot_products_are_a_reduction
// CHECK-NEXT:    arith.mulf
// CHECK-NEXT:    fuse.reduce sum
func.func @dot_products_are_a_reduction(%a: tensor<5x9xf32>, %b: tensor<5x9xf32>) -> tensor<5xf32> {
  %d = fuse.contract "bk,bk->b" %a, %b : tensor<5x9xf32>, tensor<5x9xf32> -> tensor<5xf32>
  return %d : tensor<5xf32>
}

// CHECK-LABEL: func.func @proved_and_repeated_guards_go
// CHECK-NEXT:    fuse.require n le 8, "first"
// CHECK-NEXT:    return
func.func @proved_and_repeated_guards_go() attributes {fuse.symbols = #fuse.symbols<n to 64>} {
  fuse.require n le 512, "proved"
  fuse.require n le 8, "first"
  fuse.require n le 8, "second"
  return
}

// One row gains nothing from tiles, and these weights cannot be packed in advance.
// CHECK-LABEL: func.func @one_row_meets_changing_levels
// CHECK-NOT:     fuse.contract
// CHECK:         fuse.reduce sum
func.func @one_row_meets_changing_levels(%x: tensor<1x8xf32>, %levels: tensor<9x8xi8>) -> tensor<1x9xf32> {
  %w = arith.sitofp %levels : tensor<9x8xi8> to tensor<9x8xf32>
  %y = fuse.contract "mk,nk->mn" %x, %w : tensor<1x8xf32>, tensor<9x8xf32> -> tensor<1x9xf32>
  return %y : tensor<1x9xf32>
}
