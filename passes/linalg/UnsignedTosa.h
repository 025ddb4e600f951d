#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace fusec {

/// Upstream's patterns read `ui8` and the like as signed. So a TOSA op to which the sign matters is
/// given wider, signed operands.
void widenUnsignedTosa(mlir::func::FuncOp function);

/// Whether the patterns would misread one of the op's types.
bool needsUnsignedArithmetic(mlir::Operation *op);

} // namespace fusec
