#include "passes/schedule/cpu/TransposedNodes.h"

#include "passes/schedule/cpu/Layout.h"

using namespace mlir;

namespace fusec {
namespace {

/// Visits what the stores need, users first, but nothing below a node for which `visit` holds.
void descend(const StagedKernel &kernel, function_ref<bool(NodeId)> visit) {
  std::vector<bool> needed(kernel.nodes.size());
  for (const Store *store : kernel.allStores())
    needed[store->value] = true;
  for (NodeId id = kernel.nodes.size(); id-- > 0;)
    if (const Node &node = kernel.nodes[id]; needed[id] && !visit(id))
      for (NodeId input : llvm::concat<const NodeId>(node.operands, node.after))
        needed[input] = true;
}

} // namespace

SmallVector<NodeId> transposedNodes(const StagedKernel &kernel, unsigned vectorAxis,
                                    unsigned otherAxis) {
  auto isTransposed = [&](const Node &node) {
    return node.kind == Node::Kind::Load && isScattered(node.expr, vectorAxis) &&
           node.expr.strideAlong(otherAxis) == Expr(1);
  };
  if (llvm::none_of(kernel.nodes, isTransposed))
    return {};
  std::vector<bool> suitsOtherAxis;
  suitsOtherAxis.reserve(kernel.nodes.size());
  for (const Node &node : kernel.nodes)
    suitsOtherAxis.push_back(
        node.after.empty() && !node.mayFault() &&
        llvm::all_of(node.operands, [&](NodeId input) -> bool { return suitsOtherAxis[input]; }) &&
        (node.kind != Node::Kind::Load || isTransposed(node) || !node.expr.uses(otherAxis) ||
         !node.expr.uses(vectorAxis)));
  auto savesTransposes = [&](NodeId root) {
    unsigned count = 0;
    for (NodeId id : nodesBelow(kernel, root))
      if (const Node &node = kernel.nodes[id]; isTransposed(node))
        count += node.predicate.empty() ? 1 : 2;
    return count > 1;
  };
  SmallVector<NodeId> plain = transposedLoads(kernel, vectorAxis, otherAxis);
  SmallVector<NodeId> held;
  descend(kernel, [&](NodeId id) {
    bool isHeld = llvm::is_contained(plain, id) ||
                  (suitsOtherAxis[id] && kernel.nodes[id].type.isF32() && savesTransposes(id));
    if (isHeld)
      held.insert(held.begin(), id);
    return isHeld;
  });
  return held;
}

bool transposesAll(const StagedKernel &kernel, unsigned vectorAxis, unsigned otherAxis) {
  SmallVector<NodeId> held = transposedNodes(kernel, vectorAxis, otherAxis);
  bool all = llvm::none_of(kernel.allStores(), [&](const Store *store) {
    return isScattered(store->offset, vectorAxis);
  });
  descend(kernel, [&](NodeId id) {
    const Node &node = kernel.nodes[id];
    if (llvm::is_contained(held, id))
      return true;
    all &= node.kind != Node::Kind::Load ||
           (node.after.empty() && !isScattered(node.expr, vectorAxis));
    return false;
  });
  return all;
}

} // namespace fusec
