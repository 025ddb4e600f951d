// ONNX ops that cut a tensor into pieces.
#include "compiler/frontends/onnx/Amounts.h"
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// No axis is this long. Exporters write "to the end" as the largest integer.
constexpr int64_t kEndless = int64_t{1} << 61;
/// A constant bound past this is more likely a cap on a symbolic size than a place within it.
constexpr int64_t kLikelyCap = 256;

/// 0 unless it is a constant.
int64_t numberIn(const Amount &amount) {
  return amount.known() ? amount.known()->asConstant().value_or(0) : 0;
}

/// Counts a negative bound from the end, but not to below `lowest`.
Amount fromStart(NodeImporter &n, const Amount &bound, const Expr &size, const Amount &lowest) {
  if (numberIn(bound) <= -kEndless)
    return lowest;
  if (bound.known() && n.sizes().tryDecide(less(*bound.known(), 0)) == false)
    return bound;
  return ifLess(n, bound, 0, greatest(n, bound + size, lowest, numberIn(bound) >= -kLikelyCap),
                bound);
}

Operand sliceAxis(NodeImporter &n, const Operand &x, int64_t axis, const Amount &start,
                  const Amount &end, Amount step) {
  Expr size = x.size(axis);
  if (!step.known())
    step = greatest(n, least(n, step, size + 1), -size - 1);
  else if (numberIn(step) != 0)
    step = std::clamp(numberIn(step), -kEndless, kEndless);
  Amount lowest = ifLess(n, step, 0, -1, 0);
  Amount highest = lowest + size;
  auto capped = [&](const Amount &place, const Amount &given) {
    return numberIn(given) >= kEndless ? highest
                                       : least(n, place, highest, numberIn(given) <= kLikelyCap);
  };
  Amount first = fromStart(n, start, size, 0);
  // Past the end nothing is read. Without a cap there, `[1:]` has the very size of `[:-1]`.
  if (numberIn(step) <= 0 || numberIn(start) >= kEndless || !first.known() ||
      !n.sizes().isFromData(atMost(*first.known(), size)))
    first = capped(first, start);
  Amount count = countSteps(n, first, capped(fromStart(n, end, size, lowest), end), step);

  Exprs read = readSizes(n, {count, first.known() ? first : greatest(n, first, 0)}, "size", size);
  Expr stride = readOffsets(n, step, "step").front();
  Exprs sizes = x.sizes();
  Exprs map = identityIndex(sizes.size());
  sizes[axis] = read[0];
  map[axis] = read[0] == 1 ? read[1] : read[1] + map[axis] * stride;
  return x.with(n.view(x, sizes, map));
}

void slice(NodeImporter &n) {
  Operand x = n.input(0);
  Amounts starts = requiredAmounts(n, "starts", 1, 10);
  Amounts ends = requiredAmounts(n, "ends", 2, 10);
  std::optional<Exprs> given = n.movedList("axes", 3, 10);
  Integers axes =
      n.axesIn(given ? n.numbersOf(*given) : axesBetween(0, std::ssize(starts)), x.rank());
  Amounts steps = n.hasInput(4) ? amountsInput(n, 4) : Amounts(starts.size(), 1);
  if (!llvm::all_equal({starts.size(), ends.size(), axes.size(), steps.size()}))
    invalid("its starts, ends, axes and steps differ in length");
  for (auto [axis, start, end, step] : llvm::zip(axes, starts, ends, steps))
    x = sliceAxis(n, x, axis, start, end, step);
  n.output(x);
}

void split(NodeImporter &n) {
  Operand x = n.input(0);
  int64_t axis = n.axisIn(n.integer("axis", 0), x.rank());
  auto count = static_cast<int64_t>(n.outputCount());
  Expr total = x.size(axis);
  Exprs lengths = n.opset() >= 13 && n.hasInput(1) ? readSizes(n, amountsInput(n, 1), "size")
                                                   : n.movedList("split", 1, 13).value_or(Exprs());
  if (n.opset() >= 18 && n.integer("num_outputs", count) != count)
    invalid("its num_outputs is not the count of its outputs, {}", count);
  if (lengths.empty()) {
    // From opset 18 on the last piece may be shorter. Usually it is not, and all have one type.
    bool isEven = n.opset() < 18 || n.sizes().tryDecide(equal(mod(total, count), 0), true) == true;
    std::string problem =
        fmt::format("cannot split a size of {} into {} equal parts", total.str(), count);
    lengths = isEven ? Exprs(count, n.divideEvenly(total, count, problem))
                     : evenLengths(total, count, ceilDiv(total, count));
  }
  if (std::ssize(lengths) != count)
    invalid("it has {} outputs for {} pieces", count, lengths.size());
  for (const Operand &piece : cut(n, x, axis, lengths))
    n.output(piece);
}

constexpr OpImporter kOps[] = {
    {"Slice", slice},
    {"Split", split},
};

} // namespace

std::vector<Operand> cut(NodeImporter &n, const Operand &x, int64_t axis, ArrayRef<Expr> lengths) {
  std::string problem =
      fmt::format("cannot split a size of {} into {}", x.size(axis).str(), toString(lengths));
  std::vector<Operand> pieces;
  Expr start = 0;
  for (const Expr &length : lengths) {
    n.sizes().demand(atMost(0, length), problem);
    pieces.push_back(x.with(n.slice(x, axis, start, length)));
    start = start + length;
  }
  n.sizes().demand(equal(start, x.size(axis)), problem);
  return pieces;
}

Exprs evenLengths(const Expr &total, int64_t count, const Expr &each) {
  Exprs lengths(count, each);
  if (count > 0)
    lengths.back() = total - each * (count - 1);
  return lengths;
}

ArrayRef<OpImporter> sliceOps() { return kOps; }

} // namespace fusec::onnx
