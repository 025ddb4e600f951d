#include "passes/stages/Signs.h"

using namespace mlir;

namespace fusec {
namespace {

template <typename Op>
Op computedBy(const Node &node) {
  return node.kind == Node::Kind::Compute ? dyn_cast<Op>(node.op) : nullptr;
}

/// Whether `test` is `value == -inf`.
bool findsLeast(const StagedKernel &kernel, const Node &test, NodeId value) {
  auto compare = computedBy<arith::CmpFOp>(test);
  if (!compare || compare.getPredicate() != arith::CmpFPredicate::OEQ || test.operands[0] != value)
    return false;
  const Node &limit = kernel.nodes[test.operands[1]];
  return limit.kind == Node::Kind::Constant &&
         cast<FloatAttr>(limit.constant).getValue().isNegInfinity();
}

/// Whether `x` exceeds `bound` nowhere.
bool isUpperBound(const StagedKernel &kernel, NodeId bound, NodeId x) {
  const Node &node = kernel.nodes[bound];
  // Where the maximum is -inf, so is every element, and any number may take its place.
  if (computedBy<arith::SelectOp>(node))
    return findsLeast(kernel, kernel.nodes[node.operands[0]], node.operands[2]) &&
           isUpperBound(kernel, node.operands[2], x);
  if (computedBy<arith::MaximumFOp>(node))
    return isUpperBound(kernel, node.operands[0], x);
  return node.kind == Node::Kind::Reduced && node.combiner == Combiner::Max && !node.join &&
         node.operands.front() == x;
}

} // namespace

bool isDistanceBelowPeak(const StagedKernel &kernel, NodeId id) {
  const Node &node = kernel.nodes[id];
  // What is the same all along a row exists even if the row is empty, and so is not in its maximum.
  return computedBy<arith::SubFOp>(node) &&
         (kernel.nodes[node.operands[0]].axes & kernel.innerAxes()) == kernel.innerAxes() &&
         isUpperBound(kernel, node.operands[1], node.operands[0]);
}

} // namespace fusec
