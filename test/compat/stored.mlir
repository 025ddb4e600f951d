// What stored.o and stored.inc were made from:
//   fusec compile stored.mlir --cpu=x86-64 --emit=object -o stored.o && mv stored.h stored.inc
!rows = tensor<?x4xf32, #fuse.sizes<n>>
!sums = tensor<?xf32, #fuse.sizes<n>>
!table = tensor<5x4xf32>
!product = tensor<?x5xf32, #fuse.sizes<n>>

func.func @main(%x: !rows {fuse.name = "x"})
    -> (!product {fuse.name = "product"}, !sums {fuse.name = "sums"}) {
  fuse.require n le 1000, "there are too many rows"
  %table = arith.constant dense_resource<table> : !table
  %product = fuse.contract "nk,mk->nm" %x, %table : !rows, !table -> !product
  %sums = fuse.reduce sum %x [1] : !rows -> !sums
  return %product, %sums : !product, !sums
}

// The numbers 0 to 19.
{-#
  dialect_resources: {
    builtin: {
      table: "0x04000000000000000000803F0000004000004040000080400000A0400000C0400000E040000000410000104100002041000030410000404100005041000060410000704100008041000088410000904100009841"
    }
  }
#-}
