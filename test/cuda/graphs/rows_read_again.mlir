// schedule: along_row.* 256 threads a row$
func.func @main(%x: tensor<130x20001xf32>) -> tensor<130xf32> {
  %y = fuse.reduce sum %x [1] : tensor<130x20001xf32> -> tensor<130xf32>
  return %y : tensor<130xf32>
}
