// RUN: fusec-opt %s -split-input-file -fuse-check-graph -fuse-grow-buffers | FileCheck %s

!list = tensor<?xf32, #fuse.sizes<k>>
!piece = tensor<?xf32, #fuse.sizes<t>>
!longer = tensor<?xf32, #fuse.sizes<k + t>>
!next = tensor<?xf32, #fuse.sizes<m>>
!all = tensor<?xf32, #fuse.sizes<total>>

// The only concat left is the one that doubles the buffer, in the steps that find it full.
// CHECK-LABEL: func.func @appends_in_a_branch
// CHECK:       fuse.loop "t"
// CHECK-NOT:     fuse.concat
// CHECK:         fuse.if
// CHECK-NOT:       fuse.concat
// CHECK:           %[[ENOUGH:.+]] = fuse.loop "{{.+}}" to min(max(k - room + t, 0), 1)
// CHECK:             fuse.concat
// CHECK:           fuse.scatter %[[ENOUGH]]
// CHECK-NOT:   fuse.concat
func.func @appends_in_a_branch(%x: tensor<9xf32>, %flags: tensor<9xi1>) -> !all {
  %all = fuse.loop "t" to 9 (%x : tensor<9xf32>) binds ["k", "total"] -> !all {
  ^bb0(%list: !list):
    %flag = fuse.view %flags () -> (t) : tensor<9xi1> -> tensor<i1>
    %next = fuse.if %flag binds ["m"] -> !next {
      %piece = fuse.view %x (i) -> (i) : tensor<9xf32> -> !piece
      %longer = fuse.concat 0 %list, %piece : !list, !piece -> !longer
      fuse.yield %longer : !longer
    } else {
      fuse.yield %list : !list
    }
    fuse.yield %next : !next
  }
  return %all : !all
}

// -----

!list = tensor<?xf32, #fuse.sizes<k>>
!longer = tensor<?xf32, #fuse.sizes<k + 9>>
!all = tensor<?xf32, #fuse.sizes<total>>

// CHECK-LABEL: func.func @prepends
// CHECK-NOT:   fuse.scatter
// CHECK:       fuse.concat
// CHECK-NOT:   fuse.scatter
func.func @prepends(%x: tensor<9xf32>) -> !all {
  %all = fuse.loop "t" to 9 (%x : tensor<9xf32>) binds ["k", "total"] -> !all {
  ^bb0(%list: !list):
    %longer = fuse.concat 0 %x, %list : tensor<9xf32>, !list -> !longer
    fuse.yield %longer : !longer
  }
  return %all : !all
}
