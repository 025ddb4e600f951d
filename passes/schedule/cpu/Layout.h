// What follows from a schedule: tasks and scratch memory. The planner and the emitter both read it
// here, so they cannot disagree.
#pragma once

#include "dialects/fuse/Schedules.h"
#include "passes/schedule/common/Needs.h"
#include "passes/stages/Stages.h"

namespace fusec {

/// The start of scratch holds a fault's value, and is where a load that must not happen points.
constexpr int64_t kScratchHeaderBytes = 512;

/// The nodes that a later stage reads back from scratch: those that are `held` anyway,
/// and those that cost more to compute again.
llvm::SmallVector<NodeId> keptNodes(const StagedKernel &kernel, unsigned vectorAxis,
                                    llvm::ArrayRef<NodeId> held = {});
int64_t keptBytesPerElement(const StagedKernel &kernel, llvm::ArrayRef<NodeId> kept);

/// The step of `expr` from lane to lane, in each aligned run of `count` points along `axis`. For
/// `d0 mod 32` and 8 lanes it is 1, although the expression has no stride.
std::optional<Expr> strideInLanes(const Expr &expr, unsigned axis, unsigned count,
                                  const Ranges &ranges);

/// Whether a stride is that of an operand which may or may not be broadcast.
bool isZeroOrOne(const Expr &stride);
/// Whether lanes along `axis` would need an access of their own each.
bool isScattered(const Expr &offset, unsigned axis);
/// The loads that are scattered along `vectorAxis` and contiguous along `otherAxis`.
llvm::SmallVector<NodeId> transposedLoads(const StagedKernel &kernel, unsigned vectorAxis,
                                          unsigned otherAxis);

/// Whether a store of a stage goes through scratch, to be transposed on its way out.
bool isTransposed(const StagedKernel &kernel, CpuRowsAttr schedule, const Store &store);

/// The stages that a variant runs: the kernel's, or with `one_pass` fewer.
StagedKernel stagesOfVariant(const StagedKernel &kernel, CpuRowsAttr schedule);

/// A kernel without a matmul. A task is a row, or across rows a piece of the vector axis; where
/// loads are transposed, that piece of several rows.
struct RowLayout {
  RowLayout(const StagedKernel &kernel, CpuRowsAttr schedule);

  /// The axes that number the tasks, slowest first, and the count along each.
  llvm::SmallVector<unsigned> taskAxes;
  Exprs taskCounts;
  /// The nodes that wait in scratch: a row of each kept one, and a block of each transposed one.
  llvm::SmallVector<NodeId> held;
  /// The byte offset of each, then the end of scratch.
  Exprs heldOffsets;
  /// The elements from one point to the next along the axis that the lanes do not take.
  int64_t pitch = 1;
  /// How many rows finish a stage before any starts the next. Each has its own part of scratch.
  Expr bundle = 1;
  static constexpr int64_t kLargestBundle = 8;

  Expr heldBytes() const { return heldOffsets.back() - heldOffsets.front(); }
};

/// Whether short pieces are worth merging. Tasks then move across a band of a tensor's rows, and
/// finish each page while it is still in the TLB.
bool readsInBands(const StagedKernel &kernel, CpuRowsAttr schedule);
constexpr int64_t kBandRows = 32;

/// Rows that are cut into pieces, because they are too few for the threads. Each stage is a phase,
/// whose tasks first merge the partial results of the stages before it.
struct PieceLayout {
  PieceLayout(const StagedKernel &kernel, CpuRowsAttr schedule);

  unsigned axis;
  Expr length;
  Expr count;
  /// The partial result of a piece is element `piece * rowCount + row` of each field's region.
  Expr row;
  Expr rowCount;
  /// In bytes, for each field of each state, by its first result.
  llvm::DenseMap<NodeId, Exprs> regions;
  Expr end;
};

/// `count` copies of a kernel's accumulations, and a kernel that merges them.
struct Copies {
  Copies(const StagedKernel &kernel, const Expr &count);

  /// In elements: a whole number of vectors and of cache lines.
  Expr stride;
  /// The byte offset of each accumulation's copies, then their end.
  Exprs regions;
  /// Its buffers are the kernel's, then the regions.
  StagedKernel merge;
};

/// Accumulations. Each task of the first phase runs some of the kernel's usual tasks, on its own
/// copy of them. The second phase merges the copies.
struct CopyLayout {
  CopyLayout(const StagedKernel &kernel, CpuRowsAttr schedule);

  Expr tasksPerCopy;
  Expr count;
  Copies copies;
  CpuRowsAttr mergeSchedule;
};

/// How many copies of a scatter's result are worth clearing and merging.
Expr scatterCopies(const StagedKernel &kernel);

/// If a matmul's operand is a plain load whose elements along K lie in equal runs of memory, their
/// length: all of K for a matrix, and a line of the window for a convolution.
std::optional<Expr> runLength(const StagedKernel &kernel, const Node &operand);

/// A matmul. A task is a block of the result, which it sums in scratch, one block of depth at a
/// time.
struct TileLayout {
  TileLayout(const StagedKernel &kernel, CpuMatmulAttr schedule);

  /// Lanes take the columns. These are N unless the schedule swaps the operands.
  MatmulAxis rowAxis;
  MatmulAxis columnAxis;
  int64_t tileRows;
  int64_t tileColumns;
  /// No block is larger.
  int64_t mostRows;
  int64_t mostColumns;
  /// Blocks are evened out, so that the last is not a sliver.
  Expr blockRows;
  Expr blockColumns;
  /// Batches, blocks of rows, blocks of columns.
  Exprs taskCounts;
};

/// What a task of a matmul keeps in scratch, in the types of its micro-kernel.
struct TileScratch {
  TileScratch(const StagedKernel &kernel, CpuMatmulAttr schedule);

  /// Whole groups of depth.
  Expr blockDepth;
  /// In elements, between rows of the packed first operand and of the sums.
  int64_t lhsStride;
  int64_t sumsStride;
  /// The same for the transposed sums, which the epilogue reads where the operands are swapped.
  int64_t transposedStride;
  /// Byte offsets.
  int64_t lhsOffset;
  /// For a micro-kernel of pairs, the first operand's even bytes follow it at this distance, as
  /// i16, and then its odd ones.
  int64_t planeBytes;
  int64_t panelOffset;
  /// For a micro-kernel of pairs, room for three more panels.
  int64_t splitOffset;
  int64_t sumsOffset;
  int64_t transposedOffset;
  int64_t end;
};

Needs needsOf(const StagedKernel &kernel, CpuRowsAttr schedule);
Needs needsOf(const StagedKernel &kernel, CpuMatmulAttr schedule);

} // namespace fusec
