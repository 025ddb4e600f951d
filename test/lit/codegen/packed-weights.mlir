// Packed levels meet floats after one permute, and bytes in each CPU's dot instruction.
// RUN: split-file %s %t

// RUN: fusec compile %t/floats.mlir --cpu=x86-64-v4 --emit=asm | FileCheck %s --check-prefix=FLOATS
// FLOATS-LABEL: {{^}}matmul_{{.*}}:
// FLOATS:       prefetcht0
// FLOATS:       vperm{{d|ps}} %zmm
// FLOATS-NOT:   vcvt
// FLOATS:       vfmadd
// FLOATS-NOT:   vcvt

// RUN: fusec compile %t/bytes.mlir --cpu=x86-64-v4+avx512vnni --emit=asm | grep 'vpdpbusd.*zmm'
// RUN: fusec compile %t/bytes.mlir --cpu=x86-64-v3+avxvnni --emit=asm | grep 'vpdpbusd.*ymm'
// RUN: fusec compile %t/bytes.mlir --cpu=x86-64-v3 --emit=asm | grep vpmaddubsw
// RUN: fusec compile %t/bytes.mlir --cpu=aarch64+dotprod --emit=asm | grep sdot

//--- floats.mlir
func.func @main(%x: tensor<1x64xf32>, %bytes: tensor<64x32xi8> {fuse.frozen},
                %scales: tensor<64x2xf32> {fuse.frozen}) -> tensor<1x64xf32> {
  %levels = fuse.composite "unpack"(%bytes) {bits = 4} : (tensor<64x32xi8>) -> tensor<64x64xi8>
  %w = fuse.composite "dequantize"(%levels, %scales) {axis = 1, block_size = 32}
      : (tensor<64x64xi8>, tensor<64x2xf32>) -> tensor<64x64xf32>
  %y = fuse.contract "mk,nk->mn" %x, %w : tensor<1x64xf32>, tensor<64x64xf32> -> tensor<1x64xf32>
  return %y : tensor<1x64xf32>
}

//--- bytes.mlir
func.func @main(%x: tensor<1x64xi8>, %bytes: tensor<64x32xi8> {fuse.frozen},
                %scales: tensor<64x2xf32> {fuse.frozen}) -> tensor<1x64xf32> {
  %levels = fuse.composite "unpack"(%bytes) {bits = 4} : (tensor<64x32xi8>) -> tensor<64x64xi8>
  %w = fuse.composite "dequantize"(%levels, %scales) {axis = 1, block_size = 32}
      : (tensor<64x64xi8>, tensor<64x2xf32>) -> tensor<64x64xf32>
  %a = arith.sitofp %x : tensor<1x64xi8> to tensor<1x64xf32>
  %y = fuse.contract "mk,nk->mn" %a, %w : tensor<1x64xf32>, tensor<64x64xf32> -> tensor<1x64xf32>
  return %y : tensor<1x64xf32>
}
