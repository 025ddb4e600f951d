// Finds the kernels whose rows can pass from one to the next without ever being stored whole: a
// matmul, any kernels over the rows of its result, and a matmul of those rows. Attention is one,
// whatever happens to its scores, and then needs memory for only a block of rows on each thread.
#pragma once

#include "passes/stages/Stages.h"

#include "llvm/ADT/MapVector.h"

namespace fusec {

using StagedKernels = llvm::MapVector<mlir::Operation *, StagedKernel>;

/// A link is its kernel's last result. This moves there what could be one, in a kernel that gives
/// a matmul both its rows and a number for each, such as the sum that a zero point needs.
void putLinkLast(KernelOp kernel);

/// The members of each chain, in the order in which they run. No kernel is in two.
llvm::SmallVector<llvm::SmallVector<KernelOp>> findChains(const StagedKernels &kernels);

/// Why the runtime cannot take blocks of rows through a chain, if it cannot. It can through all
/// that `findChains` gives. `stages` has those of each member.
std::optional<llvm::StringRef> findChainObstacle(ChainOp chain,
                                                 llvm::ArrayRef<const StagedKernel *> stages);

/// How many rows a member has: for a matmul, those of all its batches.
Expr chainedRows(const StagedKernel &kernel);

} // namespace fusec
