// DEFINE: %{explain} = fusec explain %s --disable
// RUN: fusec explain %s --json | FileCheck %s --check-prefix=MERGES
// MERGES: "description": "the elementwise fusion of exp (node 'net/act/Exp') with negf (node 'net/act/Neg')",
// MERGES-NEXT: "name": "merge:1-2"

// RUN: %{explain} epilogue,prologue,elementwise | FileCheck %s --check-prefix=OFF -DWHAT=epilogue
// RUN: %{explain} elementwise --disable epilogue,prologue | FileCheck %s --check-prefix=OFF -DWHAT=elementwise
// RUN: %{explain} op:exp | FileCheck %s --check-prefix=OFF -DWHAT=op:exp
// RUN: %{explain} op:net/act/Exp | FileCheck %s --check-prefix=OFF -DWHAT=op:net/act/Exp
// RUN: %{explain} op:net/act | FileCheck %s --check-prefix=OFF -DWHAT=op:net/act
// RUN: %{explain} op:net.py:7 | FileCheck %s --check-prefix=OFF -DWHAT=op:net.py:7
// RUN: %{explain} merge:1-2 | FileCheck %s --check-prefix=OFF -DWHAT=merge:1-2
// OFF-NOT:  names nothing
// OFF:      not fused: '[[WHAT]]' is switched off
// OFF-NEXT: remedy: leave it out of --disable

// RUN: fusec explain %s | FileCheck %s --check-prefix=CHAIN
// RUN: %{explain} chain | not grep "in blocks of rows"
// CHAIN: modules  net, net/act
// CHAIN: lines    /src/net.py:7
// CHAIN: in blocks of rows

// RUN: fusec verify %s --disable elementwise,scatter,producer,epilogue,sibling,prologue
// RUN: fusec verify %s --disable pack,stencil,chain,wave

// RUN: %{explain} op:net/ac | FileCheck %s --check-prefix=NOTHING
// NOTHING: note: 'op:net/ac' names nothing in this graph
// RUN: %exits 2 %{explain} epilog | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: cannot switch off 'epilog'; {{.*}} epilogue

// Each saved stage says how to go on from it, and all ways lead to the same kernels.
// RUN: rm -rf %t && fusec explain %s --disable op:exp --save-graphs %t
// RUN: fusec-opt %t/*-scheduled.mlir -o %t.expected
// RUN: sh %S/Inputs/resume.sh %t %t.expected

!x = tensor<2x64x64xf32>
func.func @main(%x: !x, %y: !x) -> !x {
  %a = fuse.contract "bmk,bkn->bmn" %x, %y : !x, !x -> !x loc("net/MatMul")
  %b = math.exp %a : !x loc("net/act/Exp"("/src/net.py":7:0))
  %c = arith.negf %b : !x loc("net/act/Neg")
  %d = fuse.contract "bmk,bkn->bmn" %c, %y : !x, !x -> !x loc("net/MatMul_1")
  return %d : !x
}
