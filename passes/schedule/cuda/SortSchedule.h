// How a GPU sorts, and the blocks and memory that follow from that.
#pragma once

#include "dialects/fuse/Schedules.h"
#include "passes/schedule/common/Needs.h"
#include "passes/stages/Sort.h"

namespace fusec::gpu {

llvm::SmallVector<ScheduleAttr> scheduleSort(const StagedKernel &kernel,
                                             mlir::MLIRContext *context);

/// The first phase sorts runs in shared memory. Each later one merges them `kFanIn` at a time,
/// from one half of the partial results into the other, unless one run covers the row already.
struct SortLayout {
  static constexpr int64_t kFanIn = 8;

  SortLayout(const StagedKernel &kernel, CudaSortAttr schedule);

  /// The items of a block in the first phase: one run or several.
  int64_t tile;
  /// For each phase, the elements of a row that each run covers when it starts, and how many runs
  /// a row has.
  llvm::SmallVector<int64_t> spans;
  Exprs runs;
};

Needs needsOfSort(const StagedKernel &kernel, CudaSortAttr schedule);

} // namespace fusec::gpu
