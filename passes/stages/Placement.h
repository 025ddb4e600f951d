// Chooses the point of a kernel's domain at which each element of each tensor is computed.
#pragma once

#include "passes/stages/Stages.h"

#include "llvm/ADT/DenseMap.h"

#include <optional>

namespace fusec {

/// A one-to-one map from the domain, or from its outer axes alone, onto a tensor's elements.
struct Placement {
  Exprs index;
  bool perRow;
  /// If not 0, the tensor has a last axis of this size that `index` lacks, and each point of the
  /// domain has all of that axis.
  int64_t tinyExtent = 0;
};

/// A view that reads all of its source, by reshaping, transposing and broadcasting it. The result's
/// axes are split into digits, each of which is a digit of the source's offset or a repeat.
///
/// For `(i, j) -> (j floordiv 2)` from [3] to [5, 6], the index is `(a, b*2 + c)`, where b is the
/// source's one digit and a and c are repeats.
struct Rearrangement {
  Ranges digits;
  Exprs index;
  /// Most significant first.
  llvm::SmallVector<unsigned> sourceDigits;
  llvm::SmallVector<unsigned> repeats;

  static std::optional<Rearrangement> of(ViewOp view, const Ranges &symbols);
};

/// Kept by the caller, because fusion lowers the same views many times.
using RearrangementCache = llvm::DenseMap<mlir::Operation *, std::optional<Rearrangement>>;

/// Sets the domain of `kernel` from the first root, with inner axes if it `reduces`, and spreads
/// its index to its neighbours in both directions until all roots have one. A value that has no
/// entry does not fit.
llvm::DenseMap<mlir::Value, Placement> place(llvm::ArrayRef<mlir::Operation *> ops,
                                             llvm::ArrayRef<mlir::Value> roots, bool reduces,
                                             StagedKernel &kernel, RearrangementCache &cache);

/// Whether an axis of the updates goes straight to an axis of the result, so that its points cannot
/// collide.
bool passesThrough(ScatterOp scatter, unsigned axis);
/// Sets the domain of a scatter that runs in order, and gives the index into its updates. The axes
/// that pass through are the outer ones.
Exprs placeUpdates(ScatterOp scatter, StagedKernel &kernel);

/// The sizes of the axes that a `fuse.reduce` or `fuse.contract` removes.
Exprs reducedSizes(mlir::Operation *reduction);

/// The element of its result to which an element of a reduction's input contributes.
Exprs keptIndex(ReduceOp reduce, Exprs inputIndex);

/// The index into operand `operand` of a reduction whose result is at `rowIndex`.
Exprs operandIndex(mlir::Operation *reduction, unsigned operand, llvm::ArrayRef<Expr> rowIndex,
                   const StagedKernel &kernel);

} // namespace fusec
