// The tensors that a graph may hold.
#pragma once

#include "mlir/IR/BuiltinTypes.h"

namespace fusec {

constexpr int64_t kMaxGraphRank = 24;

inline bool isGraphElement(mlir::Type type) {
  return llvm::isa<mlir::Float16Type, mlir::BFloat16Type, mlir::Float32Type, mlir::Float64Type>(
             type) ||
         (type.isSignlessInteger() &&
          llvm::is_contained({1U, 8U, 16U, 32U, 64U}, type.getIntOrFloatBitWidth()));
}

} // namespace fusec
