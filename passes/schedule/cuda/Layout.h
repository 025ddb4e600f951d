// What follows from a GPU schedule: blocks, threads and shared memory. The planner and the emitter
// both read it here, so they cannot disagree.
#pragma once

#include "passes/schedule/cpu/Layout.h"
#include "passes/schedule/cuda/Vectors.h"

namespace fusec::gpu {

constexpr unsigned kWarp = 32;
/// With more, a thread could not have all 255 registers.
constexpr unsigned kMostThreads = 256;

/// Some axes counted as one, with a vector as one step.
struct Steps {
  Steps(const StagedKernel &kernel, unsigned begin, unsigned end, Lanes lanes);

  /// Slowest first. That of the lanes is last.
  llvm::SmallVector<unsigned> axes;
  Exprs counts;
  Expr total;
};

/// What a later stage could get only by reading the row from global memory again.
llvm::SmallVector<NodeId> heldNodes(const StagedKernel &kernel);

/// The stages that a variant runs: the kernel's, or with `one_pass` fewer.
StagedKernel stagesOfVariant(const StagedKernel &kernel, CudaRowsAttr schedule);

/// Every kernel but a tiled matmul or transpose. A group of threads shares a row, or across rows a
/// vector of rows. Member `m` takes the positions `m`, `m + group`, ...
struct RowLayout {
  RowLayout(const StagedKernel &kernel, CudaRowsAttr schedule);

  Lanes lanes;
  Steps rows;
  Steps positions;
  unsigned group;
  unsigned threads;
  unsigned groups;
  /// From one member to the next: neighbouring threads follow the lanes.
  unsigned memberStride;
  /// A scatter's rows run this many times, each time making the updates to some of the elements.
  unsigned owners = 1;
  /// For whole rows that do not accumulate.
  Expr blocks;

  /// How many values of each field of a state the warps of a block exchange, in each lane.
  int64_t exchanged;
  /// In shared memory, warps exchange their states at offset 0. Each held node follows, and the
  /// last offset is the end.
  llvm::SmallVector<NodeId> held;
  Exprs heldOffsets;
};

/// The bytes of shared memory for one value that warps exchange.
int64_t exchangedBytes(mlir::Type field);

/// Rows that are cut into pieces, as for the CPU.
struct PieceLayout {
  PieceLayout(const StagedKernel &kernel, const RowLayout &rows);

  /// In steps.
  Expr length;
  Expr count;
  /// In bytes, for each field of each state, by its first result. A region has a step of rows for
  /// each piece, pieces slowest.
  llvm::DenseMap<NodeId, Exprs> regions;
  Expr end;
};

/// Accumulations. Each group adds every `count`th row to a copy of its own, so there are no
/// atomics.
struct CopyLayout {
  CopyLayout(const StagedKernel &kernel, CudaRowsAttr schedule);

  Expr count;
  Expr blocks;
  Copies copies;

  /// A kernel whose buffers are the first one's, then the regions of the copies.
  struct Pass {
    StagedKernel kernel;
    CudaRowsAttr schedule;
  };
  /// Not needed where the sums are kept in registers.
  std::optional<Pass> clear;
  Pass merge;
};

/// An elementwise kernel whose block passes a square of each transposed operand through shared
/// memory.
struct TransposeLayout {
  TransposeLayout(const StagedKernel &kernel, CudaTransposeAttr schedule);

  unsigned otherAxis;
  int64_t side;
  /// In elements. It is odd, so that a column lies in different banks.
  int64_t pitch;
  llvm::SmallVector<NodeId> loads;
  llvm::SmallVector<int64_t> offsets;
  /// The count of blocks along each axis.
  Exprs counts;
};

/// A matmul. A block of 16 by 16 threads passes slices of both operands through shared memory.
struct TileLayout {
  static constexpr unsigned kSide = 16;

  TileLayout(const StagedKernel &kernel, CudaMatmulAttr schedule);

  /// An operand's slice is [depth, length + padding] in shared memory.
  struct Operand {
    NodeId node;
    MatmulAxis axis;
    /// Its own axis or K: the one along which it is read.
    MatmulAxis fastAxis;
    int64_t length;
    int64_t pitch;
    int64_t offset;
  };
  std::array<Operand, 2> operands;
  int64_t depth;
  int64_t sharedBytes;
  /// Batches, blocks of rows, blocks of columns.
  Exprs counts;
};

/// How many times more memory than it needs a warp touches, with neighbours along `axis`.
double accessCost(const StagedKernel &kernel, const Expr &offset, unsigned axis);

/// Unlike the layouts above, it takes the kernel from before `stagesOfVariant`.
Needs needsOf(const StagedKernel &separate, CudaScheduleAttr schedule);

} // namespace fusec::gpu
