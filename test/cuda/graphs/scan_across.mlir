// schedule: across_rows
!t = tensor<100x132xf32>
func.func @main(%x: !t) -> !t {
  %y = fuse.scan max %x [0] : !t
  return %y : !t
}
