// schedule: across_rows.* 4 lanes
!indices = tensor<77x40xi64>
func.func @main(%table: tensor<90x40xf32>, %ids: tensor<77xi64>) -> tensor<77x40xf32> {
  %rows = fuse.view %ids (i, j) -> (i) : tensor<77xi64> -> !indices
  %columns = fuse.iota (i, j) -> (j) : !indices
  %y = fuse.gather wrap %table[%rows, %columns] : tensor<90x40xf32>[!indices, !indices] -> tensor<77x40xf32>
  return %y : tensor<77x40xf32>
}
