// Finds the kernels whose rows can pass from one to the next without ever being stored whole: a
// matmul, any kernels over the rows of its result, and a matmul of those rows. Attention is one,
// whatever happens to its scores, and then needs memory for only a block of rows on each thread.
#pragma once

#include "passes/stages/Stages.h"

#include "llvm/ADT/MapVector.h"

namespace fusec {

using StagedKernels = llvm::MapVector<mlir::Operation *, StagedKernel>;

/// Makes the members of each chain neighbours, and sets `feedsNext` on all but the last.
void formChains(const StagedKernels &kernels);
bool isInChain(KernelOp kernel);

/// How many rows a member has: for a matmul, those of all its batches.
Expr chainedRows(const StagedKernel &kernel);

} // namespace fusec
