// ONNX ops that cut a tensor into pieces.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// No axis is this long. Exporters write "to the end" as the largest integer.
constexpr int64_t kEndless = int64_t{1} << 61;
/// A constant bound past this is more likely a cap on a symbolic size than a place within it.
constexpr int64_t kLikelyCap = 256;

/// Counts a negative bound from the end, and clamps it to [lowest, highest].
Expr resolveBound(Assumptions &sizes, Expr bound, const Expr &size, const Expr &lowest,
                  const Expr &highest) {
  int64_t number = bound.asConstant().value_or(0);
  if (number >= kEndless)
    return highest;
  if (number <= -kEndless)
    bound = lowest;
  else if (sizes.decide(less(bound, 0)))
    bound =
        sizes.decide(atMost(lowest, bound + size), number >= -kLikelyCap) ? bound + size : lowest;
  return sizes.decide(atMost(bound, highest), number <= kLikelyCap) ? bound : highest;
}

void slice(NodeImporter &n) {
  Operand x = n.input(0);
  Exprs starts = n.requiredList("starts", 1, 10);
  Exprs ends = n.requiredList("ends", 2, 10);
  std::optional<Exprs> given = n.movedList("axes", 3, 10);
  Integers axes =
      n.axesIn(given ? n.numbersOf(*given) : axesBetween(0, std::ssize(starts)), x.rank());
  Integers steps = n.hasInput(4) ? n.integersInput(4) : Integers(starts.size(), 1);
  if (!llvm::all_equal({starts.size(), ends.size(), axes.size(), steps.size()}))
    invalid("its starts, ends, axes and steps differ in length");

  for (auto [axis, start, end, step] : llvm::zip(axes, starts, ends, steps)) {
    step = std::clamp(step, -kEndless, kEndless);
    Expr size = x.size(axis);
    Expr highest = step < 0 ? size - 1 : size;
    Expr first = resolveBound(n.sizes(), start, size, 0, highest);
    Expr last = resolveBound(n.sizes(), end, size, step < 0 ? -1 : 0, highest);
    x = x.with(n.slice(x, axis, first, n.sizes().countSteps(first, last, step), step));
  }
  n.output(x);
}

void split(NodeImporter &n) {
  Operand x = n.input(0);
  int64_t axis = n.axisIn(n.integer("axis", 0), x.rank());
  auto count = static_cast<int64_t>(n.outputCount());
  Expr total = x.size(axis);
  Exprs lengths = n.movedList("split", 1, 13).value_or(Exprs());
  if (n.opset() >= 18 && n.integer("num_outputs", count) != count)
    invalid("its num_outputs is not the count of its outputs, {}", count);
  if (lengths.empty()) {
    // From opset 18 on the last piece may be shorter. Usually it is not, and all have one type.
    bool isEven = n.opset() < 18 || n.sizes().decide(equal(mod(total, count), 0), true);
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
