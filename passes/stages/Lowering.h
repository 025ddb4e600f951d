// The one lowering from tensor ops to stages. Fusion calls it too: ops may share a kernel exactly
// when it succeeds on them.
#pragma once

#include "passes/common/Refusal.h"
#include "passes/stages/Placement.h"
#include "passes/stages/Stages.h"

#include <limits>
#include <variant>

namespace fusec {

/// Whether a kernel's body may hold this op.
bool isLowerable(mlir::Operation *op);

/// `ops` are in program order. What they use but do not define is read from a buffer; `inputs`
/// fixes the order of the first such buffers. The domain is not yet normalised.
std::variant<StagedKernel, Refusal>
lowerToStages(llvm::ArrayRef<mlir::Operation *> ops, llvm::ArrayRef<mlir::Value> inputs,
              llvm::ArrayRef<mlir::Value> outputs, const Ranges &symbols, RearrangementCache &cache,
              size_t nodeLimit = std::numeric_limits<size_t>::max());

/// The stages of a kernel op, over a normalised domain.
std::variant<StagedKernel, Refusal> lowerToStages(KernelOp kernel);

} // namespace fusec
