#pragma once

#include "dialects/fuse/Fuse.h"

namespace fusec {

/// Checks that each symbol is bound at most once, and used only where it has a value. So no bound
/// can depend on itself.
mlir::LogicalResult verifySymbolScopes(mlir::func::FuncOp function);

} // namespace fusec
