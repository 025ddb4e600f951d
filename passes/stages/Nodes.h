// Builds the scalar body of a kernel, from its outputs backwards.
#pragma once

#include "passes/stages/Lowering.h"

namespace fusec {

/// As for lowerToStages.
struct Body {
  llvm::ArrayRef<mlir::Operation *> ops;
  llvm::ArrayRef<mlir::Value> inputs;
  size_t nodeLimit;
};

/// Adds to `kernel` its nodes and the buffers that they read. Gives the node of each output.
std::variant<llvm::SmallVector<NodeId>, Refusal>
buildOutputs(const Body &body, llvm::ArrayRef<mlir::Value> outputs,
             const llvm::DenseMap<mlir::Value, Placement> &placements, StagedKernel &kernel);

/// The same for a scatter. Gives the store of the update at `index`.
std::variant<Store, Refusal> buildUpdate(const Body &body, ScatterOp scatter, const Exprs &index,
                                         StagedKernel &kernel);

} // namespace fusec
