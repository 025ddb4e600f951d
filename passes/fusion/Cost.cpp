#include "passes/fusion/Cost.h"

using namespace mlir;

namespace fusec {
namespace {

double pointCount(const StagedKernel &kernel, AxisSet axes) {
  double count = 1;
  for (unsigned axis = 0; axis < kernel.axisCount; ++axis)
    if ((axes >> axis & 1) != 0)
      count *= std::max(1.0, kernel.ranges.typical(kernel.extent(axis)));
  return count;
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

/// A matmul reads plain bytes where they lie. To pad them it must copy each window, in runs so
/// short that the tests for the border take most of the time.
double costIn(const StagedKernel &kernel, const Node &node) {
  constexpr double kBorderTest = 8;
  bool padsOperand = kernel.contraction && node.kind == Node::Kind::Choose &&
                     node.type.isInteger(8) && (node.axes & kernel.innerAxes()) != 0;
  return padsOperand ? kBorderTest : node.cost();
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
  for (const Node &node : kernel.nodes) {
    additions += costIn(kernel, node) * evaluations(kernel, node, costs);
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
