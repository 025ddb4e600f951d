#pragma once

#include "dialects/fuse/GraphBuilder.h"

#include "llvm/ADT/DenseSet.h"

#include <map>
#include <vector>

namespace fusec {

/// The places of the matmuls that the one at `location` was joined from. Empty if it was not.
llvm::ArrayRef<mlir::Location> joinedMatmuls(mlir::Location location);

/// Builds the concatenation of values that the same ops compute, by applying those ops once to the
/// concatenation of their weights. So a dequantised weight stays a dequantised weight, and a bias
/// stays an epilogue.
class ColumnJoiner {
public:
  /// Each part has the width at its place in `widths`. New ops go before `anchor`, and existing ops
  /// that they need are moved there.
  ColumnJoiner(mlir::Operation *anchor, Exprs widths,
               const llvm::DenseSet<mlir::Operation *> &weightsOnly);

  /// The parts side by side along `axis`, in which alone their sizes differ. Null if they are not
  /// alike. Either way, dead ops may be left behind.
  mlir::Value join(llvm::ArrayRef<mlir::Value> parts, unsigned axis);

private:
  using Parts = llvm::ArrayRef<mlir::Value>;

  mlir::Value joinAfresh(Parts parts, unsigned axis);
  mlir::Value joinViews(Parts parts, unsigned axis, const Exprs &sizes);
  mlir::Value joinMatmuls(Parts parts, unsigned axis, const Exprs &sizes);
  /// For parts of one type: each is repeated over its width, along a new last axis.
  mlir::Value spread(Parts parts);
  /// The op that makes each part, on what `combine` gives for each of its operands.
  mlir::Value applyOnce(Parts parts, const Exprs &sizes,
                        llvm::function_ref<mlir::Value(Parts)> combine);
  mlir::Value concatWeights(Parts parts, unsigned axis);
  /// Whether moving along `axis` to where each part starts moves the views' map only along
  /// `sourceAxis`, and to where that part's source starts.
  bool movesAlike(Parts views, unsigned axis, std::optional<unsigned> sourceAxis) const;
  bool isWeight(mlir::Value value) const;
  /// Makes `value` available to new ops. Null if it needs a matmul that comes later.
  mlir::Value hoist(mlir::Value value);

  mlir::Operation *anchor;
  GraphBuilder builder;
  Ranges ranges;
  Exprs widths;
  Expr width;
  const llvm::DenseSet<mlir::Operation *> &weightsOnly;
  std::map<std::pair<std::vector<void *>, unsigned>, mlir::Value> joined;
};

} // namespace fusec
