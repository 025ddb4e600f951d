#include "passes/stages/SlidingWindow.h"

#include <numeric>

using namespace mlir;

namespace fusec {
namespace {

SmallVector<NodeId> firstOperand(const StagedKernel &kernel) {
  return nodesBelow(kernel, kernel.nodes[*kernel.contraction].operands.front());
}

/// All that the first operand knows of its position.
Exprs indicesOfFirstOperand(const StagedKernel &kernel) {
  Exprs indices;
  for (NodeId id : firstOperand(kernel)) {
    indices.push_back(kernel.nodes[id].expr);
    indices.append(kernel.nodes[id].predicate);
  }
  llvm::erase_if(indices, [](const Expr &index) { return !index.hasVariables(); });
  return indices;
}

/// The least of the sizes by which the indices divide an axis.
std::optional<Expr> leastDivisor(ArrayRef<Expr> indices, unsigned axis, const Ranges &ranges) {
  std::optional<Expr> least;
  for (const Expr &index : indices)
    index.walk([&](const Atom &atom) {
      if ((atom.kind == Atom::Kind::FloorDiv || atom.kind == Atom::Kind::Mod) &&
          atom.lhs.asVariable() == axis &&
          (!least || ranges.typical(atom.rhs) < ranges.typical(*least)))
        least = atom.rhs;
    });
  return least;
}

int64_t constantStride(const Expr &index, unsigned axis) {
  return index.strideAlong(axis).value_or(0).asConstant().value_or(0);
}

/// 0 if nothing tells.
int64_t guessChannels(ArrayRef<Expr> indices, unsigned place, unsigned depth,
                      const Ranges &ranges) {
  if (std::optional<Expr> divisor = leastDivisor(indices, depth, ranges))
    return divisor->asConstant().value_or(0);
  return indices.empty() ? 0 : constantStride(indices.front(), place);
}

/// The stride and the dilation, without their common factor.
std::pair<int64_t, int64_t> guessSteps(ArrayRef<Expr> indices, unsigned place, unsigned tap) {
  std::pair<int64_t, int64_t> steps = {1, 1};
  auto consider = [&](const Expr &part) {
    int64_t stride = constantStride(part, place);
    int64_t dilation = constantStride(part, tap);
    if (stride > 0 && dilation > 0)
      steps = {stride / std::gcd(stride, dilation), dilation / std::gcd(stride, dilation)};
  };
  for (const Expr &index : indices) {
    index.walk([&](const Atom &atom) { consider(atom.lhs); });
    consider(index);
  }
  return steps;
}

/// Splits the depth into two new variables, a tap and then a channel.
class Taps {
public:
  Taps(const StagedKernel &kernel, int64_t count, int64_t channels)
      : ranges(kernel.ranges), depth(kernel.outerCount), channels(channels),
        tap(ranges.addVariable(count)), channel(ranges.addVariable(channels)) {}

  Expr split(const Expr &index) const {
    return ranges.simplify(
        index.replaceVariable(depth, Expr::variable(tap) * channels + Expr::variable(channel)));
  }

  Ranges ranges;
  const unsigned depth;
  const int64_t channels;
  const unsigned tap;
  const unsigned channel;
};

/// Gives a normalised matmul other extents, and its checked indices the same as before.
void setExtents(StagedKernel &kernel, Exprs extents) {
  extents.append(kernel.extents(kernel.axisCount, kernel.ranges.variableCount()));
  kernel.ranges = kernel.ranges.over(extents);
}

void analyzeAgain(StagedKernel &kernel) {
  for (Node &node : kernel.nodes)
    kernel.analyze(node);
}

} // namespace

std::optional<SlidingWindow> findSlidingWindow(const StagedKernel &kernel) {
  // Fewer would leave most lanes empty while they are packed.
  constexpr int64_t kLeastChannels = 8;
  if (!kernel.contraction || kernel.axisCount != kernel.outerCount + 1)
    return std::nullopt;
  const Node &sums = kernel.nodes[*kernel.contraction];
  Type element = elementTypeOf(sums.op->getOperand(0));
  AxisSet own = kernel.nodes[sums.operands[0]].axes & ~kernel.nodes[sums.operands[1]].axes &
                ~kernel.innerAxes();
  if ((!element.isF32() && !element.isF64()) || own == 0 ||
      llvm::any_of(firstOperand(kernel), [&](NodeId id) { return kernel.nodes[id].mayFault(); }))
    return std::nullopt;
  auto place = static_cast<unsigned>(llvm::bit_width(own) - 1);
  Exprs indices = indicesOfFirstOperand(kernel);
  int64_t depth = kernel.extent(kernel.outerCount).asConstant().value_or(0);
  int64_t channels = guessChannels(indices, place, kernel.outerCount, kernel.ranges);
  if (channels < kLeastChannels || depth <= channels || depth % channels != 0)
    return std::nullopt;

  Taps taps(kernel, depth / channels, channels);
  for (Expr &index : indices)
    index = taps.split(index);
  auto [stride, dilation] = guessSteps(indices, place, taps.tap);
  if (std::min(stride, dilation) != 1 || stride >= depth / channels ||
      dilation > SlidingWindow::kLeastRows)
    return std::nullopt;
  // The guesses are right if a later row has the same element at an earlier tap.
  for (const Expr &index : indices)
    if (index.replaceVariable(place, Expr::variable(place) + dilation)
            .replaceVariable(taps.tap, Expr::variable(taps.tap) - stride) != index)
      return std::nullopt;
  return SlidingWindow{channels, depth / channels, stride, dilation};
}

StagedKernel separateSignals(StagedKernel kernel) {
  std::optional<Expr> length = leastDivisor(indicesOfFirstOperand(kernel), MAxis, kernel.ranges);
  std::optional<Expr> count = length ? exactQuotient(kernel.extent(MAxis), *length) : std::nullopt;
  if (!count)
    return kernel;
  setExtents(kernel, {kernel.extent(BatchAxis) * *count, *length, kernel.extent(NAxis),
                      kernel.extent(KAxis)});
  Exprs map = identityIndex(kernel.ranges.variableCount());
  map[MAxis] = kernel.ranges.simplify(mod(map[BatchAxis], *count)) * *length + map[MAxis];
  map[BatchAxis] = floorDiv(map[BatchAxis], *count);
  kernel.forEachExpr([&](Expr &expr) { expr = kernel.ranges.simplify(expr.compose(map)); });
  analyzeAgain(kernel);
  return kernel;
}

StagedKernel signalOf(StagedKernel kernel, const SlidingWindow &window) {
  Taps taps(kernel, window.taps, window.channels);
  setExtents(kernel, {kernel.extent(BatchAxis), window.pointsOf(kernel.extent(MAxis)),
                      kernel.extent(NAxis), window.channels});
  Exprs map = identityIndex(taps.ranges.variableCount());
  map[taps.tap] = mod(map[MAxis], window.stride);
  map[MAxis] = floorDiv(map[MAxis], window.stride);
  map[taps.channel] = Expr::variable(KAxis);
  auto move = [&](Expr &expr) { expr = kernel.ranges.simplify(taps.split(expr).compose(map)); };
  for (NodeId id : firstOperand(kernel)) {
    move(kernel.nodes[id].expr);
    llvm::for_each(kernel.nodes[id].predicate, move);
  }
  analyzeAgain(kernel);
  return kernel;
}

} // namespace fusec
