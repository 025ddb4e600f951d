module {
  func.func @main(%arg0: tensor<?xf32, #fuse.sizes<n>> {fuse.name = "x"}) -> tensor<?xf32, #fuse.sizes<n * 2>> {
    fuse.require n le 512, "too long"
    %0 = fuse.kernel "scan_0"(%arg0) {variants = [#fuse.schedule<across_rows, axis = 0, lanes = 1, unroll = 1, stream = true, when = <0 le min(n * 8 - 33554432, -n + 2)> tile[1]>, #fuse.schedule<across_rows, axis = 0, lanes = 1, unroll = 1, when = <n le 2> tile[1]>, #fuse.schedule<along_row, axis = 1, lanes = 4, unroll = 4, stream = true, when = <33554432 le n * 8>>, #fuse.schedule<along_row, axis = 1, lanes = 4, unroll = 4>]} : (tensor<?xf32, #fuse.sizes<n>>) -> tensor<?xf32, #fuse.sizes<n>> {
    ^bb0(%arg1: tensor<?xf32, #fuse.sizes<n>>):
      %3 = fuse.iota (d0) -> (-d0 - 1) : tensor<?xi64, #fuse.sizes<n>>
      %4 = fuse.gather wrap %arg1[%3] : tensor<?xf32, #fuse.sizes<n>>[tensor<?xi64, #fuse.sizes<n>>] -> tensor<?xf32, #fuse.sizes<n>>
      %5 = fuse.scan  sum %4 [0] : tensor<?xf32, #fuse.sizes<n>>
      fuse.yield %5 : tensor<?xf32, #fuse.sizes<n>>
    }
    %1 = fuse.kernel "scatter_1"(%arg0, %0) {boundaries = ["", "a scan shares its kernel only with elementwise ops and other scans"], variants = [#fuse.schedule<across_rows, axis = 0, lanes = 8, unroll = 4 tile[4096]>]} : (tensor<?xf32, #fuse.sizes<n>>, tensor<?xf32, #fuse.sizes<n>>) -> tensor<?xf32, #fuse.sizes<n>> {
    ^bb0(%arg1: tensor<?xf32, #fuse.sizes<n>>, %arg2: tensor<?xf32, #fuse.sizes<n>>):
      %3 = fuse.iota (d0) -> (-d0 - 1) : tensor<?xi64, #fuse.sizes<n>>
      %4 = fuse.scatter wrap sum %arg1[%3], %arg2 : tensor<?xf32, #fuse.sizes<n>>[tensor<?xi64, #fuse.sizes<n>>], tensor<?xf32, #fuse.sizes<n>>
      fuse.yield %4 : tensor<?xf32, #fuse.sizes<n>>
    }
    %2 = fuse.kernel "copy_2"(%0, %1) {boundaries = ["../ops.mlir:11:12 must run between the two", "this scatter shares its kernel only with the ops that make its indices and updates"], variants = [#fuse.schedule<across_rows, axis = 0, lanes = 8, unroll = 4, stream = true, when = <33554432 le n * 16> tile[4096]>, #fuse.schedule<across_rows, axis = 0, lanes = 8, unroll = 4 tile[4096]>]} : (tensor<?xf32, #fuse.sizes<n>>, tensor<?xf32, #fuse.sizes<n>>) -> tensor<?xf32, #fuse.sizes<n * 2>> {
    ^bb0(%arg1: tensor<?xf32, #fuse.sizes<n>>, %arg2: tensor<?xf32, #fuse.sizes<n>>):
      %3 = fuse.concat 0 %arg1, %arg2 : tensor<?xf32, #fuse.sizes<n>>, tensor<?xf32, #fuse.sizes<n>> -> tensor<?xf32, #fuse.sizes<n * 2>>
      fuse.yield %3 : tensor<?xf32, #fuse.sizes<n * 2>>
    }
    return %2 : tensor<?xf32, #fuse.sizes<n * 2>>
  }
}
