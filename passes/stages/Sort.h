// A kernel that sorts has one inner axis, and one stage with one store. The value of that store is
// the element to sort by. What point `i` of a row stores is the position of its `i`th element in
// order, and only the first `count` points store.
#pragma once

#include "passes/stages/Stages.h"

#include "mlir/IR/Builders.h"

namespace fusec {

struct Sort {
  /// Nothing for any other kernel.
  static std::optional<Sort> of(const StagedKernel &kernel);

  /// A signed i32 or i64 for a scalar or for each lane. Smaller keys come first, and elements that
  /// tie have equal keys.
  mlir::Value keyOf(mlir::ImplicitLocOpBuilder &builder, mlir::Value element) const;

  SortOp op;
  Store store;
  /// The inner axis of the domain.
  unsigned axis;
  Expr rows;
  Expr length;
  Expr count;
  mlir::IntegerType keyType;
  /// The i64 words of an *item*, which is a key with its position.
  unsigned itemWords;
};

/// How many passes of merging join runs of `run` items, `fanIn` at a time, in the longest row.
unsigned countMergePasses(const StagedKernel &kernel, int64_t run, int64_t fanIn);

} // namespace fusec
