// schedule: along_row.* 32 threads a row
!t = tensor<9x200xf32>
func.func @main(%x: !t) -> !t {
  %y = fuse.scan sum %x [1] : !t
  return %y : !t
}
