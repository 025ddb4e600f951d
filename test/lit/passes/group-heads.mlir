// RUN: fusec-opt %s -fuse-group-heads | FileCheck %s

// CHECK-LABEL: func.func @main
// CHECK:         %[[Q:.+]] = fuse.view %arg0 {{.*}} -> tensor<2x3x5x8xf32>
// CHECK:         %[[K:.+]] = fuse.view %arg1 (d0, d1, d2) -> (d0, d2, d1) {{.*}} -> tensor<2x8x7xf32>
// CHECK:         %[[SCALED:.+]] = arith.mulf %[[K]], %{{.*}} : tensor<2x8x7xf32>
// CHECK:         %[[S:.+]] = fuse.contract "hgmk,hkn->hgmn" %[[Q]], %[[SCALED]]
// CHECK:         fuse.view %[[S]] (d0, d1, d2) -> (d0 floordiv 3, d0 mod 3, d1, d2)
// RUN: fusec verify %s
func.func @main(%q: tensor<6x5x8xf32>, %keys: tensor<2x7x8xf32>, %scale: tensor<f32>) -> tensor<6x5x7xf32> {
  %r = fuse.view %keys (h, k, n) -> (h floordiv 3, n, k) : tensor<2x7x8xf32> -> tensor<6x8x7xf32>
  %c = fuse.view %scale (h, k, n) -> () : tensor<f32> -> tensor<6x8x7xf32>
  %t = arith.mulf %r, %c : tensor<6x8x7xf32>
  %s = fuse.contract "hmk,hkn->hmn" %q, %t : tensor<6x5x8xf32>, tensor<6x8x7xf32> -> tensor<6x5x7xf32>
  return %s : tensor<6x5x7xf32>
}

// CHECK-LABEL: func.func @one_head_for_all
// CHECK:         fuse.contract "hgmk,hkn->hgmn" {{.*}} -> tensor<1x6x5x7xf32>
func.func @one_head_for_all(%q: tensor<6x5x8xf32>, %keys: tensor<8x7xf32>) -> tensor<6x5x7xf32> {
  %r = fuse.view %keys (h, k, n) -> (k, n) : tensor<8x7xf32> -> tensor<6x8x7xf32>
  %s = fuse.contract "hmk,hkn->hmn" %q, %r : tensor<6x5x8xf32>, tensor<6x8x7xf32> -> tensor<6x5x7xf32>
  return %s : tensor<6x5x7xf32>
}

// CHECK-LABEL: func.func @each_head_has_its_own_scale
// CHECK:         fuse.contract "hmk,hkn->hmn"
func.func @each_head_has_its_own_scale(%q: tensor<6x5x8xf32>, %keys: tensor<2x8x7xf32>, %scale: tensor<6xf32>) -> tensor<6x5x7xf32> {
  %r = fuse.view %keys (h, k, n) -> (h floordiv 3, k, n) : tensor<2x8x7xf32> -> tensor<6x8x7xf32>
  %c = fuse.view %scale (h, k, n) -> (h) : tensor<6xf32> -> tensor<6x8x7xf32>
  %t = arith.mulf %r, %c : tensor<6x8x7xf32>
  %s = fuse.contract "hmk,hkn->hmn" %q, %t : tensor<6x5x8xf32>, tensor<6x8x7xf32> -> tensor<6x5x7xf32>
  return %s : tensor<6x5x7xf32>
}
