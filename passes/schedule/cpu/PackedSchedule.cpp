#include "passes/schedule/cpu/PackedSchedule.h"

#include "passes/schedule/common/Variants.h"
#include "passes/schedule/cpu/Layout.h"

using namespace mlir;

namespace fusec {
namespace {

constexpr int64_t kCacheLine = 64;

int64_t roundUpTo(int64_t value, int64_t step) {
  return llvm::divideCeilSigned(value, step) * step;
}

/// The length of the fewest equal parts of at most about `limit`.
Expr evenPart(const Expr &size, int64_t limit, int64_t multiple) {
  Expr positive = max(size, 1);
  return ceilDiv(ceilDiv(positive, ceilDiv(positive, roundUpTo(limit, multiple))), multiple) *
         multiple;
}

} // namespace

SmallVector<ScheduleAttr> schedulePackedMatmul(const StagedKernel &kernel, const Target &target,
                                               MLIRContext *context) {
  constexpr int64_t kFewRows = 4;
  constexpr int64_t kBlockRows = 192;
  constexpr int64_t kPanelBytes = 24 << 10;
  constexpr int64_t kManyPanels = 32;
  /// Beyond this, a copy of all the rows would leave the cache, and unpacking is cheap anyhow.
  constexpr int64_t kMostFloatRows = 1024;
  constexpr int64_t kCachedRowBytes = 512 << 10;
  std::optional<PackedMatmul> found = findPackedMatmul(kernel);
  if (!found)
    return {};
  const PackedMatmul &packed = *found;
  int64_t width = packed.layout.width;
  int64_t depth = kernel.extent(KAxis).constantTerm();
  auto lanes = static_cast<unsigned>(std::min<int64_t>(target.vectorBytes() / 4, width));
  const Expr &m = kernel.extent(MAxis);
  SmallVector<ScheduleAttr> variants;
  auto offer = [&](int64_t tileRows, int64_t rows, int64_t columns, int64_t blockDepth, bool keep,
                   ArrayRef<Expr> margins) {
    if (std::optional<int64_t> known = m.asConstant(); known && *known > 0)
      tileRows = llvm::divideCeilSigned(*known, llvm::divideCeilSigned(*known, tileRows));
    offerVariant(variants, margins, kernel.ranges, context, [&](ConditionAttr when) {
      return CpuPackedMatmulAttr::get(context, packed.integers ? kByteProducts : kFloatProducts,
                                      lanes, width / lanes, tileRows, rows, columns, blockDepth,
                                      keep, when);
    });
  };
  offer(1, 1, width, depth, /*keep=*/false, {1 - m});
  // Up to here it is faster for each tile to unpack again, while the weights stream in.
  constexpr int64_t kInRegisters = 3 * kFewRows;
  offer(kFewRows, kInRegisters, width, depth, /*keep=*/false, {kInRegisters - m});

  // The other registers hold a line of weights and a word. Bytes need the sums of a block as well.
  int64_t vectors = width / lanes;
  int64_t tileRows = std::clamp<int64_t>((target.vectorRegisters() - vectors - 2) / vectors, 2, 12);
  int64_t elementBytes = packed.integers ? 1 : 4;
  // A few panels are hard to share evenly among threads, and each is then unpacked more than once.
  int64_t rows =
      kernel.extent(NAxis).constantTerm() < kManyPanels * width ? kBlockRows / 2 : kBlockRows;
  // Rows that come from further away than the second cache are worth sharing among panels.
  int64_t panels = rows * depth * elementBytes > kCachedRowBytes ? 2 : 1;
  offer(packed.integers ? tileRows / 2 : tileRows, rows, panels * width,
        std::max<int64_t>(kPanelBytes / width / elementBytes, 1),
        /*keep=*/true, packed.integers ? Exprs() : Exprs{kMostFloatRows - m});
  return variants;
}

PackedLayout::PackedLayout(const StagedKernel &kernel, const PackedMatmul &packed,
                           CpuPackedMatmulAttr schedule)
    : tileRows(schedule.getTileRows()), step(std::min(packed.block, kPackedStep)),
      depth(roundUpTo(kernel.extent(KAxis).constantTerm(), step)),
      elementBytes(packed.integers ? 1 : 4),
      recordBytes(offsetOf(packed.integers ? RowField::Count : RowField::Sum)),
      tileBytes(roundUpTo(depth / step * recordBytes, kCacheLine)),
      tileCount(ceilDiv(kernel.extent(MAxis), tileRows)),
      blockRows(evenPart(kernel.extent(MAxis), schedule.getBlockRows(), tileRows)),
      blockColumns(roundUpTo(schedule.getBlockColumns(), packed.layout.width)),
      blockDepth(evenPart(depth, schedule.getBlockDepth(), packed.block).constantTerm()),
      taskCounts{kernel.extent(BatchAxis), ceilDiv(kernel.extent(MAxis), blockRows),
                 ceilDiv(kernel.extent(NAxis), blockColumns)},
      operandOffset(kScratchHeaderBytes) {
  int64_t mostRows = roundUpTo(schedule.getBlockRows(), tileRows);
  int64_t operandBytes = schedule.getKeep() ? blockDepth * packed.layout.width * elementBytes
                                            : mostRows / tileRows * tileBytes;
  sumsOffset = roundUpTo(operandOffset + operandBytes, kCacheLine);
  end = sumsOffset + (blockDepth < depth ? mostRows : tileRows) * blockColumns * 4;
}

Needs needsOf(const StagedKernel &kernel, CpuPackedMatmulAttr schedule) {
  PackedLayout layout(kernel, *findPackedMatmul(kernel), schedule);
  Needs needs{{product(layout.taskCounts)}, layout.end};
  if (schedule.getKeep()) {
    Expr tiles = kernel.extent(BatchAxis) * layout.tileCount;
    needs.phaseTasks.insert(needs.phaseTasks.begin(), tiles);
    needs.partialBytes = tiles * layout.tileBytes;
  }
  return needs;
}

} // namespace fusec
