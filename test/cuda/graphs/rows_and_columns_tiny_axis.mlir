// schedule: along_row.*keep
!t = tensor<7x3x64xf32>
func.func @main(%x: !t, %scales: tensor<3xf32>) -> (!t {fuse.strides = #fuse.sizes<3, 1, 21>}, tensor<64xf32>) {
  %scale = fuse.view %scales (i, j, k) -> (j) : tensor<3xf32> -> !t
  %scaled = arith.mulf %x, %scale : !t
  %least = fuse.reduce min %scaled [2] : !t -> tensor<7x3xf32>
  %floor = fuse.view %least (i, j, k) -> (i, j) : tensor<7x3xf32> -> !t
  %above = arith.subf %scaled, %floor : !t
  %sums = fuse.reduce sum %above [0, 1] : !t -> tensor<64xf32>
  return %above, %sums : !t, tensor<64xf32>
}
