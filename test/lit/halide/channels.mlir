// The channels share the lanes with the columns, so the index of a gain is a lane modulo 4.
// RUN: fusec explain %s | FileCheck %s
// RUN: fusec verify %s
// CHECK: runs through Halide
!t0 = tensor<300x400x4xf32>
!t1 = tensor<299x400x4xf32>
!t2 = tensor<299x399x4xf32>
!t3 = tensor<298x399x4xf32>
!t4 = tensor<298x398x4xf32>
!t5 = tensor<298x397x4xf32>
func.func @main(%x0: !t0, %gains: tensor<4xf32>) -> !t5 {
  %bent0 = math.tanh %x0 : !t0
  %here0 = fuse.view %bent0 (i, j, c) -> (i, j, c) : !t0 -> !t1
  %next0 = fuse.view %bent0 (i, j, c) -> (i + 1, j, c) : !t0 -> !t1
  %x1 = arith.addf %here0, %next0 : !t1
  %here1 = fuse.view %x1 (i, j, c) -> (i, j, c) : !t1 -> !t2
  %next1 = fuse.view %x1 (i, j, c) -> (i, j + 1, c) : !t1 -> !t2
  %x2 = arith.addf %here1, %next1 : !t2
  %bent2 = math.tanh %x2 : !t2
  %here2 = fuse.view %bent2 (i, j, c) -> (i, j, c) : !t2 -> !t3
  %next2 = fuse.view %bent2 (i, j, c) -> (i + 1, j, c) : !t2 -> !t3
  %x3 = arith.addf %here2, %next2 : !t3
  %here3 = fuse.view %x3 (i, j, c) -> (i, j, c) : !t3 -> !t4
  %next3 = fuse.view %x3 (i, j, c) -> (i, j + 1, c) : !t3 -> !t4
  %x4 = arith.addf %here3, %next3 : !t4
  %bent4 = math.tanh %x4 : !t4
  %here4 = fuse.view %bent4 (i, j, c) -> (i, j, c) : !t4 -> !t5
  %next4 = fuse.view %bent4 (i, j, c) -> (i, j + 1, c) : !t4 -> !t5
  %x5 = arith.addf %here4, %next4 : !t5
  %gain = fuse.view %gains (i, j, c) -> (c) : tensor<4xf32> -> !t5
  %y = arith.mulf %x5, %gain : !t5
  return %y : !t5
}
