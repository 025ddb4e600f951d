#include "passes/schedule/cuda/SortSchedule.h"

#include "passes/schedule/common/Variants.h"
#include "passes/schedule/cuda/Layout.h"

using namespace mlir;

namespace fusec::gpu {

SmallVector<ScheduleAttr> scheduleSort(const StagedKernel &kernel, MLIRContext *context) {
  // Items of two words then take 32 KB of shared memory.
  constexpr int64_t kLongestRun = 2048;
  SmallVector<ScheduleAttr> variants;
  auto offer = [&](int64_t run, bool split, ArrayRef<Expr> margins) {
    offerVariant(variants, margins, kernel.ranges, context,
                 [&](ConditionAttr when) { return CudaSortAttr::get(context, run, split, when); });
  };
  Expr length = kernel.rowLength();
  if (std::optional<int64_t> known = length.asConstant(); known && *known <= kLongestRun)
    offer(llvm::bit_ceil(std::max<unsigned>(*known, 2)), false, {});
  for (int64_t run = kWarp; run <= kLongestRun; run *= 8)
    offer(run, false, {run - length});
  offer(kLongestRun, true, {});
  return variants;
}

SortLayout::SortLayout(const StagedKernel &kernel, CudaSortAttr schedule)
    : tile(std::max<int64_t>(schedule.getRun(), 2 * kMostThreads)), spans{schedule.getRun()},
      runs{1} {
  if (!schedule.getSplit())
    return;
  runs.front() = ceilDiv(kernel.rowLength(), schedule.getRun());
  unsigned passes = countMergePasses(kernel, schedule.getRun(), kFanIn);
  for (int64_t span = schedule.getRun(); spans.size() <= passes; span *= kFanIn) {
    spans.push_back(span);
    runs.push_back(ceilDiv(kernel.rowLength(), span));
  }
}

Needs needsOfSort(const StagedKernel &kernel, CudaSortAttr schedule) {
  Sort sort = *Sort::of(kernel);
  SortLayout layout(kernel, schedule);
  int64_t itemBytes = sizeof(int64_t) * sort.itemWords;
  Needs needs{
      .phaseTasks = {ceilDiv(sort.rows * layout.runs.front(), layout.tile / schedule.getRun()) *
                     min(sort.count, 1)},
      .scratchBytes = layout.tile * itemBytes,
      .partialBytes = schedule.getSplit() ? sort.rows * sort.length * (2 * itemBytes) : 0};
  for (auto [span, runs] : llvm::drop_begin(llvm::zip_equal(layout.spans, layout.runs)))
    needs.phaseTasks.push_back(ceilDiv(sort.rows * runs * min(sort.count, span), kMostThreads) *
                               min(max(runs - 1, 0), 1));
  needs.phaseThreads.assign(needs.phaseTasks.size(), kMostThreads);
  return needs;
}

} // namespace fusec::gpu
