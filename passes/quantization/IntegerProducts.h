// Sums of products of dequantised operands, computed on their levels:
//
//   sum (a - za) sa (b - zb) sb  =  sa sb (sum a b  -  zb sum a  -  za (sum b - K zb))
//
// The terms in brackets wrap in i32, which is exact because their total fits.
#pragma once

#include "passes/quantization/QuantizedPass.h"

#include "llvm/ADT/DenseSet.h"

namespace fusec::quantization {

/// The float results that were derived. Each is `mulf(sitofp(sum), scale)`.
using ScaledSums = llvm::DenseSet<mlir::Value>;

/// Rewrites the contractions, and the reductions of products, that it can. Says if there were any.
bool deriveIntegerProducts(mlir::Block &block, Signs signs, ScaledSums &sums);

} // namespace fusec::quantization
