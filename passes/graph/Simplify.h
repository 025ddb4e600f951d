#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace fusec {

/// What `fuse-simplify` does to each block, for a pass that tidies up after itself.
void simplifyBlock(mlir::Block &block);
/// All that it does.
void simplifyFunction(mlir::func::FuncOp function);

} // namespace fusec
