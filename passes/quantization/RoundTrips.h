// Levels that are dequantised at once, as before a residual sum. Within one kernel they can stay
// floats, which saves narrowing and widening them. Between two they must be stored as bytes.
#pragma once

#include "mlir/IR/Block.h"
#include "llvm/ADT/DenseMap.h"

namespace fusec::quantization {

/// For the levels that will not be stored, their only use: `levels - zeroPoint`, as floats.
llvm::DenseMap<mlir::Value, mlir::Value> findRoundTrips(mlir::Block &block);

} // namespace fusec::quantization
