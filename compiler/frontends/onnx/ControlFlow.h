// Branches and loops over any values of a model. The callbacks add their ops through `n`.
#pragma once

#include "compiler/frontends/onnx/NodeImporter.h"

namespace fusec::onnx {

/// The value of a bool of one element, if it follows from constants and the inputs' sizes.
std::optional<bool> evaluateCondition(NodeImporter &n, mlir::Value condition);

/// May be called more than once.
using Branch = llvm::function_ref<ModelValues()>;
/// The results of the branch that `condition`, of rank 0, selects. If that is settled only at run
/// time, so is the error of a branch that throws one, unless both do.
ModelValues importIf(NodeImporter &n, mlir::Value condition, Branch ifTrue, Branch ifFalse);

/// What a loop starts with, what a step gives, or what the loop ends with.
struct LoopValues {
  /// Whether to go on, with rank 0. Null for yes.
  mlir::Value condition;
  ModelValues carried;
  /// Of one step; or at the end, of all steps along a new first axis.
  Operands stacked;
};

/// Is called again until the sizes and forms of what it carries are settled.
using LoopStep = llvm::function_ref<LoopValues(const Expr &counter, const ModelValues &carried)>;
struct LoopOptions {
  /// The node whose body this imports, under which to remember what is found out about the state.
  const Node *node = nullptr;
  /// Whether to throw DependsOnData rather than make a Choice of the state.
  bool refusesChoices = false;
};

LoopValues importLoop(NodeImporter &n, const std::optional<Expr> &limit, const LoopValues &start,
                      LoopStep step, const LoopOptions &options = {});

/// `importNodes` for the nodes of a graph, which may be in a region and have a Choice as an input.
void importGraphNodes(ImportState &state, llvm::ArrayRef<Node> nodes);

/// An output of the model as the tensor that it must be.
Operand asOutput(ImportState &state, size_t index);

} // namespace fusec::onnx
