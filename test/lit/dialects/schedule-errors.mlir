// RUN: fusec-opt %s -split-input-file -verify-diagnostics

// expected-error @below {{lanes must be a power of two, got 6}}
#wrong = #fuse.schedule.cpu_along_row<axis = 1, lanes = 6, unroll = 1>

// -----

// expected-error @below {{unroll must be positive, got 0}}
#wrong = #fuse.schedule.cpu_along_row<axis = 1, lanes = 8, unroll = 0>

// -----

// expected-error @below {{task_rows must be positive, got 0}}
#wrong = #fuse.schedule.cpu_across_rows<axis = 0, lanes = 8, unroll = 1, task_rows = 0>

// -----

// expected-error @below {{task_rows must be positive, got -8}}
#wrong = #fuse.schedule.cpu_short_rows<axis = 0, lanes = 8, task_rows = -8>

// -----

// expected-error @below {{other_axis must differ from axis}}
#wrong = #fuse.schedule.cpu_transpose<axis = 1, lanes = 8, unroll = 1, task_rows = 64, other_axis = 1, task_lines = 16>

// -----

// expected-error @below {{task_lines must be positive, got 0}}
#wrong = #fuse.schedule.cpu_transpose<axis = 1, lanes = 8, unroll = 1, task_rows = 64, other_axis = 0, task_lines = 0>

// -----

// expected-error @below {{micro must name a micro-kernel}}
#wrong = #fuse.schedule.cpu_matmul<micro = "", lanes = 8, tile_vectors = 2, tile_rows = 6, block_rows = 96, block_columns = 64, block_depth = 64>

// -----

// expected-error @below {{tile_vectors must be positive, got 0}}
#wrong = #fuse.schedule.cpu_matmul<micro = "f32", lanes = 8, tile_vectors = 0, tile_rows = 6, block_rows = 96, block_columns = 64, block_depth = 64>

// -----

// expected-error @below {{tile_rows must be positive, got 0}}
#wrong = #fuse.schedule.cpu_matmul<micro = "f32", lanes = 8, tile_vectors = 2, tile_rows = 0, block_rows = 96, block_columns = 64, block_depth = 64>

// -----

// expected-error @below {{block_rows must be positive, got 0}}
#wrong = #fuse.schedule.cpu_matmul<micro = "f32", lanes = 8, tile_vectors = 2, tile_rows = 6, block_rows = 0, block_columns = 64, block_depth = 64>

// -----

// expected-error @below {{block_columns must be positive, got 0}}
#wrong = #fuse.schedule.cpu_matmul<micro = "f32", lanes = 8, tile_vectors = 2, tile_rows = 6, block_rows = 96, block_columns = 0, block_depth = 64>

// -----

// expected-error @below {{tile must have a positive length for each axis}}
#wrong = #fuse.schedule.stencil<lanes = 8, unroll = 1, tile = [4, 0]>

// -----

// expected-error @below {{group must be a power of two, got 48}}
#wrong = #fuse.schedule.cuda_along_row<axis = 1, lanes = 1, unroll = 1, group = 48>

// -----

// expected-error @below {{a row that is split cannot be kept}}
#wrong = #fuse.schedule.cuda_across_rows<axis = 0, lanes = 1, unroll = 1, group = 8, keep = shared, split = true>

// -----

// expected-error @below {{owners must be a power of two, got 3}}
#wrong = #fuse.schedule.cuda_scatter<axis = 0, owners = 3>

// -----

// expected-error @below {{side must be a power of two, got 0}}
#wrong = #fuse.schedule.cuda_transpose<axis = 1, lanes = 1, other_axis = 0, side = 0>

// -----

// expected-error @below {{block_depth must be positive, got 0}}
#wrong = #fuse.schedule.cuda_matmul<lanes = 1, block_rows = 64, block_columns = 64, block_depth = 0>

// -----

// expected-error @below {{group must be a power of two, got 0}}
#wrong = #fuse.schedule.opencl_along_row<axis = 1, group = 0>

// -----

// expected-error @below {{duplicate or unknown struct parameter name: stream}}
#wrong = #fuse.schedule.cuda_scatter<axis = 0, stream = true>

// -----

// expected-error @below {{a pitch must divide the block, and its rows cannot be split}}
#wrong = #fuse.schedule.cpu_sort<lanes = 4, vectors = 8, pitch = 64>

// -----

// expected-error @below {{unknown attribute `schedule.tpu_rows` in dialect `fuse`}}
#wrong = #fuse.schedule.tpu_rows<axis = 0>

// -----

func.func @no_schedule(%x: tensor<4xf32>) {
  // expected-error @below {{variants must be schedules}}
  %y = fuse.kernel "k"(%x) {variants = [3]} : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%in: tensor<4xf32>):
    fuse.yield %in : tensor<4xf32>
  }
  return
}
