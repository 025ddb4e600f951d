// RUN: fusec-opt %s -fuse-pack-weights=cpu=x86-64-v3 | FileCheck %s
// RUN: not fusec-opt %s -fuse-pack-weights=cpu=z80 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: error: unknown cpu 'z80'

// CHECK-LABEL: func.func @the_last_panel_is_padded
// CHECK:         %[[P:.+]] = fuse.kernel "pack_0"({{.*}} -> tensor<2x5x16xf32>
// CHECK:           fuse.concat 1
// CHECK:         %[[V:.+]] = fuse.view %[[P]] (d0, d1) -> (d0 floordiv 16, d1, d0 mod 16)
// CHECK:         fuse.contract "mk,nk->mn" %{{.*}}, %[[V]]
func.func @the_last_panel_is_padded(%x: tensor<7x5xf32>) -> tensor<7x20xf32> {
  %w = fuse.parameter "w" : tensor<20x5xf32>
  %y = fuse.contract "mk,nk->mn" %x, %w : tensor<7x5xf32>, tensor<20x5xf32> -> tensor<7x20xf32>
  return %y : tensor<7x20xf32>
}

// CHECK-LABEL: func.func @an_argument_may_change
// CHECK-NEXT:    fuse.contract
func.func @an_argument_may_change(%x: tensor<7x5xf32>, %w: tensor<5x20xf32>) -> tensor<7x20xf32> {
  %y = fuse.contract "mk,kn->mn" %x, %w : tensor<7x5xf32>, tensor<5x20xf32> -> tensor<7x20xf32>
  return %y : tensor<7x20xf32>
}

// With many rows, the packing kernel widens them instead.
// CHECK-LABEL: func.func @large_weights_stay_narrow_for_few_rows
// CHECK:         %[[P:.+]] = fuse.kernel "pack_0"({{.*}} -> tensor<128x1024x16xf16>
// CHECK:         %[[V:.+]] = fuse.view %[[P]]
// CHECK:         %[[W:.+]] = arith.extf %[[V]]
// CHECK:         fuse.contract "mk,kn->mn" %{{.*}}, %[[W]] {fuse.keep_packed = array<i64: 1>}
// CHECK:         fuse.kernel "pack_1"({{.*}}xf16>) -> tensor<128x1024x16xf32>
func.func @large_weights_stay_narrow_for_few_rows(%x: tensor<7x1024xf32>, %many: tensor<64x1024xf32>)
    -> (tensor<7x2048xf32>, tensor<64x2048xf32>) {
  %narrow = fuse.parameter "w" : tensor<1024x2048xf16>
  %w = arith.extf %narrow : tensor<1024x2048xf16> to tensor<1024x2048xf32>
  %y = fuse.contract "mk,kn->mn" %x, %w : tensor<7x1024xf32>, tensor<1024x2048xf32> -> tensor<7x2048xf32>
  %z = fuse.contract "mk,kn->mn" %many, %w : tensor<64x1024xf32>, tensor<1024x2048xf32> -> tensor<64x2048xf32>
  return %y, %z : tensor<7x2048xf32>, tensor<64x2048xf32>
}
