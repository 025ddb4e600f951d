#pragma once

#include "mlir/IR/Block.h"

namespace fusec {

/// What `fuse-simplify` does to each block, for a pass that tidies up after itself.
void simplifyBlock(mlir::Block &block);

} // namespace fusec
