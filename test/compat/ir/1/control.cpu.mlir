module {
  func.func @main(%arg0: tensor<?xf32, #fuse.sizes<n>>, %arg1: tensor<i64>) -> tensor<?xf32, #fuse.sizes<k>> attributes {fuse.symbols = #fuse.symbols<k below n + 1, t below k>} {
    fuse.read_sizes ["k"] = %arg1 : tensor<i64>
    %0 = fuse.kernel "copy_2"() {variants = [#fuse.schedule.cpu_across_rows<axis = 0, lanes = 1, unroll = 1, task_rows = 1>]} : () -> tensor<f32> {
      %cst = arith.constant dense<0.000000e+00> : tensor<f32>
      %2 = fuse.view %cst () -> () : tensor<f32> -> tensor<f32>
      fuse.yield %2 : tensor<f32>
    }
    %1:2 = fuse.loop "t" to k (%0 : tensor<f32>) -> tensor<f32>, tensor<?xf32, #fuse.sizes<k>> {
    ^bb0(%arg2: tensor<f32>):
      %2 = fuse.kernel "map_1"(%arg0) {variants = [#fuse.schedule.cpu_across_rows<axis = 0, lanes = 1, unroll = 1, task_rows = 1>]} : (tensor<?xf32, #fuse.sizes<n>>) -> tensor<i1> {
      ^bb0(%arg3: tensor<?xf32, #fuse.sizes<n>>):
        %cst = arith.constant dense<0.000000e+00> : tensor<f32>
        %4 = fuse.view %arg3 () -> (t) : tensor<?xf32, #fuse.sizes<n>> -> tensor<f32>
        %5 = arith.cmpf ogt, %4, %cst : tensor<f32>
        fuse.yield %5 : tensor<i1>
      }
      %3 = fuse.if %2 -> tensor<f32> {
        %4 = fuse.kernel "map_0"(%arg0, %arg2) {variants = [#fuse.schedule.cpu_across_rows<axis = 0, lanes = 1, unroll = 1, task_rows = 1>]} : (tensor<?xf32, #fuse.sizes<n>>, tensor<f32>) -> tensor<f32> {
        ^bb0(%arg3: tensor<?xf32, #fuse.sizes<n>>, %arg4: tensor<f32>):
          %5 = fuse.view %arg3 () -> (t) : tensor<?xf32, #fuse.sizes<n>> -> tensor<f32>
          %6 = arith.addf %arg4, %5 : tensor<f32>
          fuse.yield %6 : tensor<f32>
        }
        fuse.yield %4 : tensor<f32>
      } else {
        fuse.yield %arg2 : tensor<f32>
      }
      fuse.yield %3, %3 : tensor<f32>, tensor<f32>
    }
    return %1#1 : tensor<?xf32, #fuse.sizes<k>>
  }
}
