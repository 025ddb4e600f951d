// ONNX ops that cut a tensor into pieces, and sequences of such pieces.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// No axis is this long. Exporters write "to the end" as the largest integer.
constexpr int64_t kEndless = int64_t{1} << 61;
/// A constant bound past this is more likely a cap on a symbolic size than a place within it.
constexpr int64_t kLikelyCap = 256;
constexpr int64_t kMaxSequenceLength = 4096;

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

/// `count` lengths of `each`, but for the last, which is what remains of `total`.
Exprs evenLengths(const Expr &total, int64_t count, const Expr &each) {
  Exprs lengths(count, each);
  if (count > 0)
    lengths.back() = total - each * (count - 1);
  return lengths;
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

void splitToSequence(NodeImporter &n) {
  Operand x = n.input(0);
  int64_t axis = n.axisIn(n.integer("axis", 0), x.rank());
  bool dropsAxis = !n.flag("keepdims", true) && !n.hasInput(1);
  Exprs lengths = n.hasInput(1) ? n.sizesInput(1) : Exprs{1};
  if (!n.hasInput(1) || n.input(1).rank() == 0) {
    Expr total = x.size(axis);
    int64_t count = n.sizes().fix(n.sizes().countSteps(0, total, lengths.front()));
    if (count > kMaxSequenceLength)
      fail("it makes {} tensors, and the limit is {}; use Gather or Slice", count,
           kMaxSequenceLength);
    lengths = evenLengths(total, count, lengths.front());
  }
  std::vector<Operand> pieces = cut(n, x, axis, lengths);
  if (dropsAxis)
    for (Operand &piece : pieces)
      piece = n.squeeze(piece, axis);
  n.output(pieces);
}

/// Input `index` as a position from 0 to `last` in a sequence of `length`.
int64_t positionIn(NodeImporter &n, size_t index, int64_t length, int64_t last) {
  n.scalarInput(index, n.input(index));
  int64_t position = n.sizes().fix(n.sizesInput(index).front());
  if (position < -length || position > last)
    invalid("position {} is out of range for a sequence of {}", position, length);
  return position < 0 ? position + length : position;
}

void sequenceAt(NodeImporter &n) {
  std::vector<Operand> sequence = n.sequenceInput(0);
  n.output(sequence[positionIn(n, 1, std::ssize(sequence), std::ssize(sequence) - 1)]);
}

void sequenceConstruct(NodeImporter &n) {
  Operands operands = n.inputs(AnyKind);
  n.output(std::vector<Operand>(operands.begin(), operands.end()));
}

void sequenceEmpty(NodeImporter &n) {
  n.ignoreAttribute("dtype");
  n.output(std::vector<Operand>());
}

void sequenceInsert(NodeImporter &n) {
  std::vector<Operand> sequence = n.sequenceInput(0);
  int64_t length = std::ssize(sequence);
  Operand added = sequence.empty() ? n.input(1) : n.inputLike(1, sequence.front());
  sequence.insert(sequence.begin() + (n.hasInput(2) ? positionIn(n, 2, length, length) : length),
                  added);
  n.output(sequence);
}

void sequenceErase(NodeImporter &n) {
  std::vector<Operand> sequence = n.sequenceInput(0);
  int64_t length = std::ssize(sequence);
  if (length == 0)
    invalid("its sequence is empty");
  sequence.erase(sequence.begin() +
                 (n.hasInput(1) ? positionIn(n, 1, length, length - 1) : length - 1));
  n.output(sequence);
}

void sequenceLength(NodeImporter &n) {
  n.output(Operand{n.iota({}, std::ssize(n.sequenceInput(0))), DType::I64});
}

void concatFromSequence(NodeImporter &n) {
  std::vector<Operand> sequence = n.sequenceInput(0);
  if (sequence.empty())
    invalid("its sequence is empty");
  auto axis = n.requiredAttribute<int64_t>("axis");
  if (n.flag("new_axis"))
    for (Operand &operand : sequence)
      operand = n.unsqueeze(operand, n.axisIn(axis, operand.rank() + 1));
  n.output(n.join(n.axisIn(axis, sequence.front().rank()), sequence));
}

constexpr OpImporter kOps[] = {
    {"ConcatFromSequence", concatFromSequence},
    {"SequenceAt", sequenceAt},
    {"SequenceConstruct", sequenceConstruct},
    {"SequenceEmpty", sequenceEmpty},
    {"SequenceErase", sequenceErase},
    {"SequenceInsert", sequenceInsert},
    {"SequenceLength", sequenceLength},
    {"Slice", slice},
    {"Split", split},
    {"SplitToSequence", splitToSequence},
};

} // namespace

ArrayRef<OpImporter> sliceOps() { return kOps; }

} // namespace fusec::onnx
