#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace fusec {

/// Upstream's patterns read `ui8` and the like as signed, or fail on them. So those TOSA ops are
/// given wider, signed operands.
void widenUnsignedTosa(mlir::func::FuncOp function);

/// Whether the patterns would misread one of the op's types.
bool needsUnsignedArithmetic(mlir::Operation *op);

} // namespace fusec
