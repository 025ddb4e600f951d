#pragma once

#include "passes/composites/Expansion.h"

namespace fusec::composites {

/// Refuses an axis that `fuse.sort` cannot take.
void demandSortable(Expansion &b, llvm::StringRef composite, const Expr &length);
/// The slices of `x` along `axis` that a list of positions names.
mlir::Value takeSlices(GraphBuilder &b, mlir::Value x, int64_t axis, mlir::Value positions);

Values nonMaxSuppression(Expansion &b);

} // namespace fusec::composites
