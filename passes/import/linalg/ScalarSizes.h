// Follows scalar ops on sizes and loop indices, so that a size has its symbols and a computed index
// can be a view.
#pragma once

#include "passes/import/linalg/Loops.h"

namespace fusec::importing {

/// What is known of the result of an op with this `name`, and the types and attributes of `op`.
Known follow(Loops &loops, mlir::Operation *op, mlir::OperationName name,
             llvm::ArrayRef<Known> operands);

/// The whole part of a float that is worked out from sizes, as in `floor(height * 2.0)` for an
/// upsampling. It is guarded against sizes at which the floats would round.
std::optional<Expr> truncateSize(Loops &loops, mlir::Value real);

} // namespace fusec::importing
