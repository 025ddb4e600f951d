// RUN: fusec-opt %s -fuse-pack-weights=cpu=x86-64-v4+avx512vnni | FileCheck %s

// The same weights are packed once for each micro-kernel that reads them.
// CHECK-LABEL: func.func @four_depths_lie_together
// CHECK:         %[[P:.+]] = fuse.kernel "pack_0"({{.*}} -> tensor<1x2x32x4xi8>
// CHECK:           fuse.concat 0
// CHECK:           fuse.concat 1
// CHECK:         %[[V:.+]] = fuse.view %[[P]] (d0, d1) -> (d1 floordiv 32, d0 floordiv 4, d1 mod 32, d0 mod 4)
// CHECK:         fuse.contract "mk,kn->mn" unsigned %{{.*}}, %[[V]]
// CHECK:         fuse.kernel "pack_1"({{.*}} -> tensor<1x5x32xi8>
func.func @four_depths_lie_together(%x: tensor<7x5xi8>) -> (tensor<7x20xi32>, tensor<7x20xi8>) {
  %w = fuse.parameter "w" : tensor<5x20xi8>
  %y = fuse.contract "mk,kn->mn" unsigned %x, %w : tensor<7x5xi8>, tensor<5x20xi8> -> tensor<7x20xi32>
  %z = fuse.contract "mk,kn->mn" %x, %w : tensor<7x5xi8>, tensor<5x20xi8> -> tensor<7x20xi8>
  return %y, %z : tensor<7x20xi32>, tensor<7x20xi8>
}
