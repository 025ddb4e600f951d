// What follows from a schedule: tasks and scratch memory. The planner and the emitter both read it
// here, so they cannot disagree.
#pragma once

#include "passes/stages/Stages.h"

namespace fusec {

/// The start of scratch holds a fault's value, and is where a load that must not happen points.
constexpr int64_t kScratchHeaderBytes = 512;

/// The nodes that a later stage reads back from scratch: those that cost more to compute again.
llvm::SmallVector<NodeId> keptNodes(const StagedKernel &kernel, unsigned vectorAxis);
int64_t keptBytesPerElement(const StagedKernel &kernel, llvm::ArrayRef<NodeId> kept);

/// A kernel without a matmul. A task is a row, or across rows a piece of the vector axis.
struct RowLayout {
  RowLayout(const StagedKernel &kernel, ScheduleAttr schedule);

  /// The axes that number the tasks, slowest first, and the count along each.
  llvm::SmallVector<unsigned> taskAxes;
  Exprs taskCounts;
  llvm::SmallVector<NodeId> kept;
  /// The byte offset of each kept node's row, then the end of scratch.
  Exprs keptOffsets;
};

/// A matmul. A task is a block of the result, which it sums in scratch, one block of depth at a
/// time.
struct TileLayout {
  TileLayout(const StagedKernel &kernel, ScheduleAttr schedule);

  int64_t tileRows;
  int64_t tileColumns;
  /// Blocks are evened out, so that the last is not a sliver.
  Expr blockRows;
  Expr blockColumns;
  Expr blockDepth;
  /// Batches, blocks of columns, blocks of rows.
  Exprs taskCounts;
  /// In elements, between rows of the packed first operand and of the sums.
  int64_t lhsStride;
  int64_t sumsStride;
  /// Byte offsets.
  int64_t lhsOffset;
  int64_t panelOffset;
  int64_t sumsOffset;
  int64_t end;
};

Expr taskCount(const StagedKernel &kernel, ScheduleAttr schedule);
Expr scratchBytes(const StagedKernel &kernel, ScheduleAttr schedule);

} // namespace fusec
