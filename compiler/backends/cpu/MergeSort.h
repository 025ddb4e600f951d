#pragma once

#include "compiler/backends/cpu/SortingNetwork.h"
#include "dialects/fuse/Schedules.h"

namespace fusec {

/// Two buffers of items in memory, and the code that sorts them. An index counts from the start of
/// the first buffer. Reads may reach a block beyond the end of a run.
class ItemBuffers {
public:
  ItemBuffers(CodeBuilder &builder, CpuSortAttr schedule, unsigned words, mlir::Value base,
              mlir::Value room);

  Values load(mlir::Value index, unsigned count) const;
  void store(const Values &items, mlir::Value index) const;

  /// Sorts the aligned groups of so many items, in each block that starts in [begin, end).
  void sortBlocks(mlir::Value begin, mlir::Value end, unsigned group) const;
  /// Finds the first `wanted` of the `count` items at the start of a buffer, in order. Gives the
  /// start of the buffer that has them.
  mlir::Value sort(mlir::Value start, mlir::Value count, mlir::Value wanted) const;

  struct Run {
    mlir::Value begin;
    mlir::Value end;
  };
  /// Takes a vector of merged items, and how many came before it.
  using Sink = llvm::function_ref<void(const Values &items, mlir::Value offset)>;
  /// Merges at least `count` items, in steps of half a block.
  void merge(Run a, Run b, mlir::Value count, Sink sink) const;
  /// Drops from two runs the items that come first when they are merged.
  void skip(Run &a, Run &b, mlir::Value count) const;

private:
  mlir::Value addressOf(unsigned word, mlir::Value index) const;
  /// Appends half a block of a run. Items that come last stand in for those beyond its end.
  void loadHalf(Run run, ItemVectors &block) const;
  mlir::Value plus(mlir::Value index, int64_t distance) const {
    return builder.add(index, builder.index(distance));
  }

  CodeBuilder &builder;
  unsigned lanes;
  unsigned vectors;
  unsigned words;
  mlir::Value base;
  mlir::Value room;
};

} // namespace fusec
