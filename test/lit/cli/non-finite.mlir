// RUN: fusec verify %s --assume x=1,-2,1 | FileCheck %s
// RUN: fusec verify %s --assume x=1,nan,1 --json | FileCheck %s --check-prefix=INPUT
// RUN: fusec verify %s --assume x=1,2,3 | not grep note

// The mask's infinity is meant, and so is what follows from it.
// CHECK:      note  the first NaN is made by log of node 'log', at [{{.}}], from -{{[0-9]}}
// CHECK-NEXT: matches the reference interpreter
// INPUT: "where": "input 'x'"

// RUN: fusec verify %s --assume x=1,0,1 | FileCheck %s --check-prefix=INF
// INF: note  the first infinity is made by log of node 'log', at [1], from 0

!x = tensor<3xf32>
func.func @main(%x: !x {fuse.name = "x"}) -> !x {
  %mask = arith.constant dense<[0.0, 0.0, 0xFF800000]> : !x
  %logs = math.log %x : !x loc("log")
  %masked = arith.addf %logs, %mask : !x
  %y = math.exp %masked : !x
  return %y : !x
}
