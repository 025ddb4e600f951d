#include "passes/fusion/Cost.h"

#include "passes/stages/Parts.h"

using namespace mlir;

namespace fusec {
namespace {

double pointCount(const StagedKernel &kernel, AxisSet axes) {
  double count = 1;
  for (unsigned axis = 0; axis < kernel.axisCount; ++axis)
    if ((axes >> axis & 1) != 0)
      count *= std::max(1.0, kernel.ranges.typical(kernel.extent(axis)));
  return count / static_cast<double>(pointsPerEvaluation(kernel, axes));
}

double evaluations(const StagedKernel &kernel, const Node &node, const CostModel &costs) {
  AxisSet all = llvm::maskTrailingOnes<AxisSet>(kernel.axisCount);
  if (node.kind == Node::Kind::Reduced)
    return pointCount(kernel, all);
  if (kernel.contraction && (node.axes & kernel.innerAxes()) != 0)
    return pointCount(kernel, node.axes) *
           (1 + pointCount(kernel, all & ~node.axes) / costs.matmulBlock);
  // A node leaves only the loops inside the last axis that it uses.
  return pointCount(kernel, llvm::maskTrailingOnes<AxisSet>(llvm::bit_width(node.axes)));
}

/// Whether an index jumps every few steps of a matmul's depth, as in a window over few channels.
bool hasShortRuns(const StagedKernel &kernel, const Expr &index) {
  constexpr int64_t kShortestRun = 8;
  bool found = false;
  index.walk([&](const Atom &atom) {
    std::optional<unsigned> axis = atom.lhs.asVariable();
    found |= (atom.kind == Atom::Kind::FloorDiv || atom.kind == Atom::Kind::Mod) && axis &&
             *axis >= kernel.outerCount && *axis < kernel.axisCount &&
             atom.rhs.asConstant().value_or(kShortestRun) < kShortestRun;
  });
  return found;
}

/// The cost of a node of a matmul's first operand. Short runs are gathered lane by lane. Plain
/// bytes are read where they lie, and padded ones must be copied with a test for each run.
double costInOperand(const StagedKernel &kernel, const Node &node) {
  constexpr double kGather = 32;
  constexpr double kBorderTest = 8;
  if (hasShortRuns(kernel, node.expr))
    return kGather;
  return node.kind == Node::Kind::Choose && node.type.isInteger(8) ? kBorderTest : node.cost();
}

} // namespace

double typicalBytes(Value tensor, const Ranges &ranges) {
  double bytes = byteWidthOf(elementTypeOf(tensor));
  for (const Expr &size : sizesOf(tensor))
    bytes *= std::max(0.0, ranges.typical(size));
  return bytes;
}

double estimateCycles(const StagedKernel &kernel, const CostModel &costs) {
  double additions = 0;
  SmallVector<double> touched(kernel.buffers.size());
  SmallVector<NodeId> firstOperand;
  if (kernel.contraction)
    firstOperand = nodesBelow(kernel, kernel.nodes[*kernel.contraction].operands.front());
  for (auto [id, node] : llvm::enumerate(kernel.nodes)) {
    double cost = llvm::binary_search(firstOperand, id) ? costInOperand(kernel, node) : node.cost();
    additions += cost * evaluations(kernel, node, costs);
    if (node.kind == Node::Kind::Load)
      touched[node.slot] += pointCount(kernel, node.axes) * byteWidthOf(node.type);
  }
  for (const Store *store : kernel.allStores())
    touched[store->buffer] = std::numeric_limits<double>::infinity();
  double bytes = 0;
  for (auto [buffer, limit] : llvm::zip_equal(kernel.buffers, touched))
    bytes += std::min(limit, typicalBytes(buffer, kernel.ranges));
  return costs.cycles(bytes, additions);
}

} // namespace fusec
