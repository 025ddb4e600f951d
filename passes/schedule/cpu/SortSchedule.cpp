#include "passes/schedule/cpu/SortSchedule.h"

#include "passes/schedule/common/Variants.h"
#include "passes/schedule/cpu/Layout.h"

using namespace mlir;

namespace fusec {
namespace {

constexpr int64_t kWordBytes = 8;
/// A bundle of short rows stays in the first-level cache.
constexpr int64_t kBundleItems = 1024;

Expr roundUp(const Expr &length) {
  return ceilDiv(length, SortLayout::kGrain) * SortLayout::kGrain;
}

/// Finding the best `count` takes about as long as sorting this many elements.
Expr sortedLength(const Sort &sort) { return min(sort.length, sort.count * 8); }

} // namespace

SmallVector<ScheduleAttr> scheduleSort(const StagedKernel &kernel, const Target &target,
                                       MLIRContext *context) {
  Sort sort = *Sort::of(kernel);
  unsigned lanes = target.vectorBytes() / kWordBytes;
  // A block takes half of the registers at most.
  unsigned vectors = std::min(8U, target.vectorRegisters() / 2 / sort.itemWords);
  SmallVector<ScheduleAttr> variants;
  auto offer = [&](unsigned pitch, bool split, ArrayRef<Expr> margins) {
    offerVariant(variants, margins, kernel.ranges, context, [&](ConditionAttr when) {
      return CpuSortAttr::get(context, lanes, vectors, pitch, split, when);
    });
  };

  // Where the length is open, only many rows repay the compiling of further variants.
  constexpr int64_t kManyRows = 32;
  unsigned block = lanes * vectors;
  std::optional<int64_t> length = sort.length.asConstant();
  if (length && *length <= block)
    offer(llvm::bit_ceil(std::max<unsigned>(*length, 2)), false, {});
  for (unsigned pitch = 4; pitch < block; pitch *= 2)
    offer(pitch, false, {pitch - sort.length, kernel.extent(kernel.outerCount - 1) - kManyRows});

  // Each piece looks for the best `count` by itself, which only a very long row makes up for.
  constexpr int64_t kLongSort = 32 << 10;
  constexpr int64_t kLongSearch = 1 << 20;
  offer(0, true,
        {SortLayout::kPieces / 2 - sort.rows, sort.length - kLongSort,
         max(sort.count * 8 - kLongSort, sort.length - kLongSearch)});
  offer(0, false, {});
  return variants;
}

SortLayout::SortLayout(const StagedKernel &kernel, CpuSortAttr schedule)
    : taskCounts(kernel.extents(0, kernel.outerCount)) {
  Sort sort = *Sort::of(kernel);
  pieceLength = sort.length;
  if (schedule.getPitch() != 0) {
    taskRows = kBundleItems / schedule.getPitch();
    taskCounts.back() = ceilDiv(taskCounts.back(), taskRows);
    room = kBundleItems;
    return;
  }
  if (schedule.getSplit()) {
    taskCounts.emplace_back(kPieces);
    pieceLength = roundUp(ceilDiv(sort.length, kPieces));
    slot = min(pieceLength, roundUp(sort.count));
    partialRoom = sort.rows * slot * kPieces + kGrain;
  }
  taken = kernel.ranges.simplify(min(pieceLength, roundUp(sort.count * 3)));
  // For a further vector of candidates, the padding of the last block, and reads beyond a run.
  room = taken + 3 * kGrain - mod(taken, kGrain);
}

Needs needsOf(const StagedKernel &kernel, CpuSortAttr schedule) {
  Sort sort = *Sort::of(kernel);
  SortLayout layout(kernel, schedule);
  int64_t bytes = 2 * kWordBytes * sort.itemWords;
  return {.phaseTasks = Exprs(schedule.getSplit() ? SortLayout::kPieceBits + 1 : 1,
                              product(layout.taskCounts) * min(sort.count, 1)),
          .scratchBytes = kScratchHeaderBytes + layout.room * bytes,
          .partialBytes = layout.partialRoom * bytes};
}

Expr operationCount(const Sort &sort) {
  constexpr int64_t kPerItem = 64;
  return sort.rows * (sort.length + sortedLength(sort) * kPerItem);
}

} // namespace fusec
