// PTX, with a fault, two phases, shared memory and a copy.
!ids = tensor<200000xi64>
!picked = tensor<200000xf32>

func.func @main(%table: tensor<90xf32> {fuse.name = "table"}, %ids: !ids {fuse.name = "ids"})
    -> (tensor<f32>, tensor<90xf32>) {
  %picked = fuse.gather %table[%ids] : tensor<90xf32>[!ids] -> !picked
  %total = fuse.reduce sum %picked [0] : !picked -> tensor<f32>
  return %total, %table : tensor<f32>, tensor<90xf32>
}
