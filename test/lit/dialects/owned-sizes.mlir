// RUN: fusec-opt %s | FileCheck %s

// An attribute keeps its expressions after the list that it was made from is gone.
// CHECK: func.func private @first(tensor<?x?xf32, #fuse.sizes<m, n + 1>>)
// CHECK: func.func private @second(tensor<?xf32, #fuse.sizes<k>>)
func.func private @first(tensor<?x?xf32, #fuse.sizes<m, n + 1>>)
func.func private @second(tensor<?xf32, #fuse.sizes<k>>)
