// Follows integer ops on sizes and loop indices as expressions, so that a size has its symbols and
// a computed index can be a view.
#pragma once

#include "passes/import/linalg/Importer.h"

namespace fusec::importing {

/// What is known of the result of an op with this `name`, and the types and attributes of `op`.
Known follow(Importer &b, const Ranges &ranges, mlir::Operation *op, mlir::OperationName name,
             llvm::ArrayRef<Known> operands);

/// `condition ? yes : no`, if it has an expression.
std::optional<Expr> choose(const Ranges &ranges, const Known &condition, const Expr &yes,
                           const Expr &no);

} // namespace fusec::importing
