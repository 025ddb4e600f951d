#pragma once

#include "dialects/fuse/Fuse.h"

namespace fusec {

/// The one value of an elementwise op on splat constants, or null. Only correctly rounded ops fold:
/// any other must get its bits from the same code as the kernels do.
mlir::TypedAttr foldExactly(mlir::Operation *op);

} // namespace fusec
