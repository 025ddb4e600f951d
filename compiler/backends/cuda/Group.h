#pragma once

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

  /// All members' values combined, with the same bits in each.
  mlir::Value reduce(Combiner combiner, mlir::Value value) const;

  struct Scan {
    /// Over this member and those before it.
    mlir::Value upToHere;
    mlir::Value total;
  };
  Scan scan(Combiner combiner, mlir::Value value) const;

private:
  /// What each of the group's warps has in the member for which `speaks` holds.
  Values gatherWarps(mlir::Value value, mlir::Value speaks) const;
  mlir::Value remainder(mlir::Value value, unsigned divisor) const;
  mlir::Value quotient(mlir::Value value, unsigned divisor) const;

  ThreadBuilder &builder;
  unsigned size;
  unsigned stride;
  /// The members in one warp.
  unsigned inWarp;
  mlir::Value thread;
  mlir::Value groupNumber;
  mlir::Value memberNumber;
};

} // namespace fusec::gpu
