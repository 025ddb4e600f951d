// The passes that move work between a branch or a loop and the block around it.
#pragma once

#include "dialects/fuse/ControlOps.h"

#include "mlir/Pass/Pass.h"

namespace fusec {

std::unique_ptr<mlir::Pass> createMoveWorkPass();
std::unique_ptr<mlir::Pass> createGrowBuffersPass();
std::unique_ptr<mlir::Pass> createLocalizePass();
std::unique_ptr<mlir::Pass> createHoistKernelsPass();

/// Moves the ops that give the same in every step to before the loop. One that could fail stays,
/// unless the first step is sure to reach it.
void hoistInvariants(LoopOp loop, const Ranges &ranges);

} // namespace fusec
