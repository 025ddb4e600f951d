// Matmuls whose operands are bf16 and whose sums are f32.
#pragma once

#include "dialects/fuse/GraphBuilder.h"

#include "mlir/Pass/Pass.h"

#include <memory>

namespace fusec {

/// Whether an f32 tensor is only bf16 ones that were widened, then viewed, padded or joined.
bool isWidenedBf16(mlir::Value tensor);
/// An f32 tensor as bf16. One that was widened is made from the narrow tensors, with no rounding.
mlir::Value narrowToBf16(GraphBuilder &builder, mlir::Value tensor);
/// Whether a contraction multiplies bf16 numbers, whichever type holds them.
bool hasBf16Operands(ContractOp contract);

/// Whether `op` is an f32 contraction, convolution or attention of data that is not yet all bf16.
bool wouldRoundOperands(mlir::Operation *op);
/// If so, rounds what it multiplies.
void roundOperandsToBf16(mlir::Operation *op);

std::unique_ptr<mlir::Pass> createRoundOperandsPass();
std::unique_ptr<mlir::Pass> createNarrowOperandsPass();

} // namespace fusec
