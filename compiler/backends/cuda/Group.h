#pragma once

#include "compiler/backends/common/Reducer.h"
#include "compiler/backends/cuda/ThreadBuilder.h"
#include "passes/schedule/cuda/Layout.h"

namespace fusec::gpu {

/// The threads that share a row. They meet by shuffles within a warp, and through shared memory
/// between warps. Every thread of the block must reach these calls together.
class Group {
public:
  Group(ThreadBuilder &builder, const RowLayout &layout);

  /// Which of the block's groups this thread is in, and which of its members it is.
  mlir::Value number() const { return groupNumber; }
  mlir::Value member() const { return memberNumber; }

  /// All members' states merged, with the same bits in each.
  Reducer::State reduce(const Reducer &reducer, Reducer::State state) const;

  struct Scan {
    /// Over this member and those before it.
    mlir::Value upToHere;
    mlir::Value total;
  };
  Scan scan(Combiner combiner, mlir::Value value) const;

private:
  /// What each of the group's warps has in the member for which `speaks` holds.
  Values gatherWarps(mlir::Value value, mlir::Value speaks) const;
  /// The same for a state of several fields, merged. All at once would not fit in the registers.
  Reducer::State mergeWarps(const Reducer &reducer, const Reducer::State &state,
                            mlir::Value speaks) const;
  /// Where a warp of the block puts a value like this one, from `byteOffset` in shared memory on.
  mlir::Value slotOf(mlir::Value warp, mlir::Value like, int64_t byteOffset = 0) const;
  Values exchange(ThreadBuilder::Shuffle kind, const Values &values, mlir::Value operand) const;
  mlir::Value remainder(mlir::Value value, unsigned divisor) const;
  mlir::Value quotient(mlir::Value value, unsigned divisor) const;

  ThreadBuilder &builder;
  unsigned size;
  unsigned stride;
  /// The members in one warp.
  unsigned inWarp;
  int64_t exchanged;
  mlir::Value thread;
  mlir::Value groupNumber;
  mlir::Value memberNumber;
};

} // namespace fusec::gpu
