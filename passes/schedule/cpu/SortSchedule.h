// How the CPU sorts, and the tasks and memory that follow from that.
#pragma once

#include "dialects/fuse/Schedules.h"
#include "passes/schedule/common/Needs.h"
#include "passes/schedule/cpu/Target.h"
#include "passes/stages/Sort.h"

namespace fusec {

llvm::SmallVector<ScheduleAttr> scheduleSort(const StagedKernel &kernel, const Target &target,
                                             mlir::MLIRContext *context);

/// Lengths are in items. Scratch and the partial results each hold two buffers, between which runs
/// are merged to and fro. Each word of an item lies in an array of its own.
struct SortLayout {
  /// A multiple of every block and vector.
  static constexpr int64_t kGrain = 64;
  /// A row that is split has this many pieces. Each phase after the first halves their number.
  static constexpr unsigned kPieceBits = 4;
  static constexpr int64_t kPieces = 1 << kPieceBits;

  SortLayout(const StagedKernel &kernel, CpuSortAttr schedule);

  /// For each outer axis, and for pieces if there are any.
  Exprs taskCounts;
  /// How many short rows a task takes.
  int64_t taskRows = 1;
  /// What one task sorts: a row, or a piece of it.
  Expr pieceLength;
  /// So many of these are taken unseen. A later one must beat the `count` best so far.
  Expr taken;
  /// The size of a buffer in scratch.
  Expr room;
  /// What a piece leaves in the partial results, at most, and the size of a buffer there.
  Expr slot;
  Expr partialRoom;
};

Needs needsOf(const StagedKernel &kernel, CpuSortAttr schedule);

/// About as many operations as take the time of the comparisons.
Expr operationCount(const Sort &sort);

} // namespace fusec
