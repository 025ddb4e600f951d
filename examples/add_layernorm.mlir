// A residual add and a layer norm, written out in primitive ops. They become one kernel, which reads
// each row once. The number of rows is a symbol, so one compilation serves them all:
//
//   fusec bench examples/add_layernorm.mlir --dim rows=4096

!matrix = tensor<?x768xf32, #fuse.sizes<rows>>
!column = tensor<?xf32, #fuse.sizes<rows>>

func.func @add_layernorm(%x: !matrix {fuse.name = "x"}, %residual: !matrix {fuse.name = "residual"},
                         %weight: tensor<768xf32> {fuse.name = "weight"},
                         %bias: tensor<768xf32> {fuse.name = "bias"}) -> (!matrix {fuse.name = "y"}) {
  %width = arith.constant dense<768.0> : tensor<f32>
  %widths = fuse.view %width (i) -> () : tensor<f32> -> !column
  %epsilon = arith.constant dense<1.0e-5> : tensor<f32>
  %epsilons = fuse.view %epsilon (i) -> () : tensor<f32> -> !column

  %h = arith.addf %x, %residual : !matrix
  %sum = fuse.reduce sum %h [1] : !matrix -> !column
  %mean = arith.divf %sum, %widths : !column
  %means = fuse.view %mean (i, j) -> (i) : !column -> !matrix
  %centred = arith.subf %h, %means : !matrix

  %squares = arith.mulf %centred, %centred : !matrix
  %total = fuse.reduce sum %squares [1] : !matrix -> !column
  %variance = arith.divf %total, %widths : !column
  %padded = arith.addf %variance, %epsilons : !column
  %scale = math.rsqrt %padded : !column
  %scales = fuse.view %scale (i, j) -> (i) : !column -> !matrix
  %normal = arith.mulf %centred, %scales : !matrix

  %weights = fuse.view %weight (i, j) -> (j) : tensor<768xf32> -> !matrix
  %biases = fuse.view %bias (i, j) -> (j) : tensor<768xf32> -> !matrix
  %weighted = arith.mulf %normal, %weights : !matrix
  %y = arith.addf %weighted, %biases : !matrix
  return %y : !matrix
}
