// schedule: across_rows.* 64 threads a row
func.func @main(%x: tensor<5000x16xi32>) -> tensor<16xi32> {
  %y = fuse.reduce max %x [0] : tensor<5000x16xi32> -> tensor<16xi32>
  return %y : tensor<16xi32>
}
