// RUN: fusec-opt %s | fusec-opt | FileCheck %s
// RUN: fusec-opt %s --emit-bytecode | fusec-opt | FileCheck %s

// Every field is printed. The keys of the cache of compiled code rely on that.
func.func private @schedules() attributes {all = [
  // CHECK: #fuse.schedule.cpu_along_row<axis = 1, lanes = 8, unroll = 4, keep = true, split = true, stream = true, one_pass = true, when = <n le 9>>
  #fuse.schedule.cpu_along_row<axis = 1, lanes = 8, unroll = 4, keep = true, split = true, stream = true, one_pass = true, when = <n le 9>>,
  // CHECK-SAME: #fuse.schedule.cpu_across_rows<axis = 0, lanes = 8, unroll = 4, task_rows = 64, keep = true, split = true, stream = true>
  #fuse.schedule.cpu_across_rows<axis = 0, lanes = 8, unroll = 4, task_rows = 64, keep = true, split = true, stream = true>,
  // CHECK-SAME: #fuse.schedule.cpu_short_rows<axis = 0, lanes = 8, task_rows = 512>
  #fuse.schedule.cpu_short_rows<axis = 0, lanes = 8, task_rows = 512>,
  // CHECK-SAME: #fuse.schedule.cpu_transpose<axis = 1, lanes = 8, unroll = 2, task_rows = 512, other_axis = 0, task_lines = 16, split = true, stream = true>
  #fuse.schedule.cpu_transpose<axis = 1, lanes = 8, unroll = 2, task_rows = 512, other_axis = 0, task_lines = 16, split = true, stream = true>,
  // CHECK-SAME: #fuse.schedule.cpu_matmul<micro = "vnni_u8i8", lanes = 16, tile_vectors = 4, tile_rows = 6, block_rows = 96, block_columns = 192, block_depth = 512, swapped = true>
  #fuse.schedule.cpu_matmul<micro = "vnni_u8i8", lanes = 16, tile_vectors = 4, tile_rows = 6, block_rows = 96, block_columns = 192, block_depth = 512, swapped = true>,
  // CHECK-SAME: #fuse.schedule.cpu_packed_matmul<micro = "bytes", lanes = 16, tile_vectors = 2, tile_rows = 6, block_rows = 192, block_columns = 32, block_depth = 768, keep = true>
  #fuse.schedule.cpu_packed_matmul<micro = "bytes", lanes = 16, tile_vectors = 2, tile_rows = 6, block_rows = 192, block_columns = 32, block_depth = 768, keep = true>,
  // CHECK-SAME: #fuse.schedule.stencil<lanes = 8, unroll = 2, tile = [32, 512]>
  #fuse.schedule.stencil<lanes = 8, unroll = 2, tile = [32, 512]>,
  // CHECK-SAME: #fuse.schedule.cuda_along_row<axis = 1, lanes = 4, unroll = 6, group = 32, keep = registers, wide = true>
  #fuse.schedule.cuda_along_row<axis = 1, lanes = 4, unroll = 6, group = 32, keep = registers, wide = true>,
  // CHECK-SAME: #fuse.schedule.cuda_along_row<axis = 1, lanes = 4, unroll = 4, group = 256, split = true, one_pass = true>
  #fuse.schedule.cuda_along_row<axis = 1, lanes = 4, unroll = 4, group = 256, split = true, one_pass = true>,
  // CHECK-SAME: #fuse.schedule.cuda_across_rows<axis = 0, lanes = 1, unroll = 4, group = 8, keep = shared>
  #fuse.schedule.cuda_across_rows<axis = 0, lanes = 1, unroll = 4, group = 8, keep = shared>,
  // CHECK-SAME: #fuse.schedule.cuda_scatter<axis = 0, owners = 64, wide = true>
  #fuse.schedule.cuda_scatter<axis = 0, owners = 64, wide = true>,
  // CHECK-SAME: #fuse.schedule.cuda_transpose<axis = 1, lanes = 4, other_axis = 0, side = 64, wide = true>
  #fuse.schedule.cuda_transpose<axis = 1, lanes = 4, other_axis = 0, side = 64, wide = true>,
  // CHECK-SAME: #fuse.schedule.cuda_matmul<lanes = 4, block_rows = 16, block_columns = 64, block_depth = 8, wide = true>
  #fuse.schedule.cuda_matmul<lanes = 4, block_rows = 16, block_columns = 64, block_depth = 8, wide = true>,
  // CHECK-SAME: #fuse.schedule.opencl_along_row<axis = 1, group = 64>
  #fuse.schedule.opencl_along_row<axis = 1, group = 64>,
  // CHECK-SAME: #fuse.schedule.opencl_across_rows<axis = 0, when = <n le 32>>
  #fuse.schedule.opencl_across_rows<axis = 0, when = <n le 32>>
]}
