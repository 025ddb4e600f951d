// schedule: across_rows
func.func @main(%start: tensor<50xf32>, %bins: tensor<20000xi64>, %x: tensor<20000xf32>) -> tensor<50xf32> {
  %y = fuse.scatter sum %start[%bins], %x : tensor<50xf32>[tensor<20000xi64>], tensor<20000xf32>
  return %y : tensor<50xf32>
}
