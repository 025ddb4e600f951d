// schedule: along_row.* 256 threads a row
!t = tensor<3x9001xi64>
func.func @main(%x: !t) -> !t {
  %y = fuse.scan sum %x [1] : !t
  return %y : !t
}
