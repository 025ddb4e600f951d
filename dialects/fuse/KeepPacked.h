#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace fusec {

/// On a `fuse.contract`, the numbers of the operands that are never to be stored: the elementwise
/// ops that make them belong to the contract's kernel, even if they use weights alone.
constexpr llvm::StringLiteral kKeepPackedAttr = "fuse.keep_packed";

inline llvm::ArrayRef<int64_t> packedOperandsOf(mlir::Operation *contract) {
  auto numbers = contract->getAttrOfType<mlir::DenseI64ArrayAttr>(kKeepPackedAttr);
  return numbers ? numbers.asArrayRef() : llvm::ArrayRef<int64_t>();
}

} // namespace fusec
