#pragma once

#include "passes/common/HostSizes.h"
#include "passes/stages/Stages.h"

namespace fusec {

/// Writes a kernel as one loop nest on plain tensors, and returns its results. The domain should
/// not be normalised: its axes are then those of the tensors.
llvm::SmallVector<mlir::Value> emitLoops(mlir::ImplicitLocOpBuilder &builder,
                                         const StagedKernel &kernel, mlir::ValueRange inputs,
                                         const HostSizes &sizes);

} // namespace fusec
