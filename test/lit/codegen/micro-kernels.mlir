// Each instruction set multiplies with its own instructions, and keeps its sums in registers.
// RUN: split-file %s %t
// DEFINE: %{amx} = x86-64-v4+avx512vnni+avx512bf16+amx-tile+amx-int8+amx-bf16

// A level alone has no extension. There are loops for a split panel, its rests, and widened bytes.
// RUN: fusec compile %t/int8.mlir --cpu=x86-64-v4 --emit=asm | not grep vpdp
// RUN: fusec compile %t/int8.mlir --cpu=x86-64-v3 --emit=asm > %t/avx2.s
// RUN: grep -c vpmaddubsw %t/avx2.s | FileCheck %s --check-prefix=SMALL
// RUN: grep -c vpmaddwd %t/avx2.s | FileCheck %s --check-prefix=PAIRS
// SMALL: {{^}}24{{$}}
// PAIRS: {{^}}48{{$}}

// RUN: fusec compile %t/int8.mlir --cpu=x86-64-v3+avxvnni --emit=asm | FileCheck %s --check-prefix=AVX-VNNI
// AVX-VNNI:          {vex} vpdpbusd
// AVX-VNNI-NOT:      (%rsp)
// AVX-VNNI-COUNT-11: {vex} vpdpbusd %ymm{{[0-9]+}}, %ymm{{[0-9]+}}, %ymm

// RUN: fusec compile %t/int8.mlir --cpu=x86-64-v4+avx512vnni --emit=asm | FileCheck %s --check-prefix=VNNI
// VNNI:          vpdpbusd
// VNNI-NOT:      (%rsp)
// VNNI-COUNT-23: vpdpbusd %zmm{{[0-9]+}}, %zmm{{[0-9]+}}, %zmm

// RUN: fusec compile %t/bf16.mlir --cpu=x86-64-v4+avx512bf16 --emit=asm | FileCheck %s --check-prefix=BF16
// BF16:          vdpbf16ps
// BF16-NOT:      (%rsp)
// BF16-COUNT-23: vdpbf16ps %zmm{{[0-9]+}}, %zmm{{[0-9]+}}, %zmm

// The thread's own configuration is put back at the end.
// RUN: fusec compile %t/int8.mlir --cpu=%{amx} --emit=asm | FileCheck %s --check-prefix=AMX -DDOT=tdpbusd
// RUN: fusec compile %t/bf16.mlir --cpu=%{amx} --emit=asm | FileCheck %s --check-prefix=AMX -DDOT=tdpbf16ps
// AMX:     sttilecfg
// AMX:     ldtilecfg
// AMX-DAG: tilezero %tmm3
// AMX-DAG: [[DOT]] %tmm6, %tmm4, %tmm0
// AMX-DAG: [[DOT]] %tmm7, %tmm4, %tmm1
// AMX-DAG: [[DOT]] %tmm6, %tmm5, %tmm2
// AMX-DAG: [[DOT]] %tmm7, %tmm5, %tmm3
// AMX-DAG: tilestored %tmm3
// AMX-DAG: ldtilecfg

// RUN: fusec compile %t/int8.mlir --cpu=aarch64+dotprod --emit=asm | FileCheck %s --check-prefix=DOTPROD
// DOTPROD-COUNT-24: {{[su]}}dot v{{[0-9]+}}.4s

// RUN: fusec compile %t/int8.mlir --cpu=aarch64+dotprod+i8mm --emit=asm | FileCheck %s --check-prefix=I8MM
// I8MM:          usmmla
// I8MM-NOT:      [sp
// I8MM-COUNT-23: usmmla v{{[0-9]+}}.4s

//--- int8.mlir
func.func @main(%x: tensor<60x256xi8>, %w: tensor<256x128xi8> {fuse.frozen}) -> tensor<60x128xi32> {
  %y = fuse.contract "mk,kn->mn" unsigned %x, %w : tensor<60x256xi8>, tensor<256x128xi8> -> tensor<60x128xi32>
  return %y : tensor<60x128xi32>
}

//--- bf16.mlir
func.func @main(%x: tensor<60x256xbf16>, %w: tensor<256x128xbf16> {fuse.frozen}) -> tensor<60x128xf32> {
  %y = fuse.contract "mk,kn->mn" %x, %w : tensor<60x256xbf16>, tensor<256x128xbf16> -> tensor<60x128xf32>
  return %y : tensor<60x128xf32>
}
