#include "passes/schedule/cpu/Panels.h"

#include "dialects/expr/ExprDivision.h"

using namespace mlir;

namespace fusec {

static bool liesInPanels(const StagedKernel &kernel, const MicroKernel &micro, const Node &node,
                         MatmulAxis axis, int64_t width) {
  // What fills a partial step there meets zeros, which cancel any integer but not a NaN.
  if (node.kind != Node::Kind::Load || !node.predicate.empty() || !node.after.empty() ||
      (isa<FloatType>(node.type) && !exactQuotient(kernel.extent(KAxis), micro.depthStep())))
    return false;
  Ranges padded = kernel.ranges;
  Expr offset = node.expr;
  // Pads an axis to a multiple, splits it into runs, and gives the variables for a run and for the
  // place in it.
  auto split = [&](MatmulAxis along, int64_t length, int64_t multiple) {
    unsigned run =
        padded.addVariable(ceilDiv(kernel.extent(along), multiple) * (multiple / length));
    unsigned place = padded.addVariable(length);
    offset = padded.simplify(
        offset.replaceVariable(along, Expr::variable(run) * length + Expr::variable(place)));
    return std::pair(run, place);
  };
  int64_t group = micro.depthGroup;
  auto [step, inGroup] =
      group > 1 ? split(KAxis, group, micro.depthStep()) : std::pair<unsigned, unsigned>(KAxis, 0);
  if (offset.strideAlong(step) != Expr(width * group) ||
      (group > 1 && offset.strideAlong(inGroup) != Expr(1)))
    return false;
  unsigned lane = split(axis, width, width).second;
  return offset.strideAlong(lane) == Expr(group) &&
         padded.provesWithin(offset, product(sizesOf(kernel.buffers[node.slot])));
}

std::optional<NodeId> findPanels(const StagedKernel &kernel, const MicroKernel &micro,
                                 NodeId operand, MatmulAxis axis, int64_t width) {
  const Node &node = kernel.nodes[operand];
  bool widens = node.kind == Node::Kind::Convert ||
                (node.kind == Node::Kind::Compute && isa<arith::ExtFOp>(node.op));
  NodeId load = widens ? node.operands.front() : operand;
  return liesInPanels(kernel, micro, kernel.nodes[load], axis, width) ? std::optional(load)
                                                                      : std::nullopt;
}

} // namespace fusec
