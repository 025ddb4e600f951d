#include "passes/stages/ReductionState.h"

using namespace mlir;

namespace fusec {
namespace {

bool isMoments(const Node &node) { return node.join && node.join->kind == Join::Kind::Moments; }

SmallVector<Type, 8> fieldsOf(const StagedKernel &kernel, const Node &node) {
  if (!node.join)
    return {node.type};
  if (isMoments(node))
    return SmallVector<Type, 8>(MomentsField::FirstSquares + 1, node.type);
  // The extreme so far, and the result that goes with it.
  return {kernel.nodes[node.operands.front()].type, node.type};
}

} // namespace

SmallVector<ReductionState, 2> statesOf(const StagedKernel &kernel, const Stage &stage) {
  SmallVector<ReductionState, 2> states;
  for (NodeId id : stage.reductions) {
    const Node &node = kernel.nodes[id];
    // A variance sums its squares at two scales. More would not fit in a GPU's shared memory.
    auto *shared = llvm::find_if(states, [&](const ReductionState &state) {
      const Node &other = kernel.nodes[state.results.front()];
      return state.results.size() == 1 && isMoments(node) && isMoments(other) &&
             node.operands == other.operands && node.join->origin == other.join->origin;
    });
    if (shared == states.end()) {
      states.push_back({{id}, fieldsOf(kernel, node)});
    } else {
      shared->results.push_back(id);
      shared->fields.push_back(node.type);
    }
  }
  return states;
}

} // namespace fusec
