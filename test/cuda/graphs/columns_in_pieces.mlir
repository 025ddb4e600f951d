// schedule: across_rows.*split
func.func @main(%x: tensor<3000x200xf32>) -> tensor<200xf32> {
  %y = fuse.reduce sum %x [0] : tensor<3000x200xf32> -> tensor<200xf32>
  return %y : tensor<200xf32>
}
