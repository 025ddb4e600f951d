// schedule: across_rows.*tile 64
!indices = tensor<500x40xi64>
func.func @main(%table: tensor<90x40xf32>, %ids: tensor<500xi64>, %x: tensor<500x40xf32>) -> tensor<90x40xf32> {
  %rows = fuse.view %ids (i, j) -> (i) : tensor<500xi64> -> !indices
  %columns = fuse.iota (i, j) -> (j) : !indices
  %y = fuse.scatter %table[%rows, %columns], %x : tensor<90x40xf32>[!indices, !indices], tensor<500x40xf32>
  return %y : tensor<90x40xf32>
}
