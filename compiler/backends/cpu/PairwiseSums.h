#pragma once

#include "compiler/backends/common/Reducer.h"

namespace fusec {

/// Adds the sums of chunks in a binary tree, so that rounding error grows like log n. It works as a
/// binary counter does: level `i` holds the sum of 2^i chunks while bit `i` of the count is set.
///
/// A sum here is the states of some reducers, end to end.
class PairwiseSums {
public:
  PairwiseSums(CodeBuilder &builder, llvm::ArrayRef<const Reducer *> reducers, const Values &like);

  /// Takes the chunk that follows `count` others.
  void push(mlir::Value count, Values sums);
  /// The total of `count` chunks and the unfinished `rest`.
  Values total(mlir::Value count, const Values &rest);

private:
  mlir::Value slot(size_t field, mlir::Value level, mlir::Value like);
  Values addLevel(mlir::Value level, const Values &sums);

  CodeBuilder &builder;
  llvm::SmallVector<const Reducer *> reducers;
  Values levels;
};

} // namespace fusec
