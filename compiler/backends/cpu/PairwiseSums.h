#pragma once

#include "compiler/backends/common/CodeBuilder.h"

namespace fusec {

/// Adds the sums of chunks in a binary tree, so that rounding error grows like log n. It works as a
/// binary counter does: level `i` holds the sum of 2^i chunks while bit `i` of the count is set.
class PairwiseSums {
public:
  /// One tree for each of `like`.
  PairwiseSums(CodeBuilder &builder, const Values &like);

  /// Takes the chunk that follows `count` others.
  void push(mlir::Value count, Values sums);
  /// The total of `count` chunks and the unfinished `rest`.
  Values total(mlir::Value count, const Values &rest);

private:
  mlir::Value slot(size_t tree, mlir::Value level, mlir::Value like);
  Values addLevel(mlir::Value level, Values sums);

  CodeBuilder &builder;
  Values levels;
};

} // namespace fusec
