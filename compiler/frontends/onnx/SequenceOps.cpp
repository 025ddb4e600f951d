// ONNX ops on sequences.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

constexpr int64_t kMaxSequenceLength = 4096;

std::vector<Operand> sequenceInput(NodeImporter &n) {
  const auto *sequence = std::get_if<std::vector<Operand>>(&n.inputValue(0));
  if (!sequence)
    invalid("its {} is a tensor, not a sequence", n.describeInput(0));
  return *sequence;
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
  std::vector<Operand> sequence = sequenceInput(n);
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
  std::vector<Operand> sequence = sequenceInput(n);
  int64_t length = std::ssize(sequence);
  Operand added = sequence.empty() ? n.input(1) : n.inputLike(1, sequence.front());
  sequence.insert(sequence.begin() + (n.hasInput(2) ? positionIn(n, 2, length, length) : length),
                  added);
  n.output(sequence);
}

void sequenceErase(NodeImporter &n) {
  std::vector<Operand> sequence = sequenceInput(n);
  int64_t length = std::ssize(sequence);
  if (length == 0)
    invalid("its sequence is empty");
  sequence.erase(sequence.begin() +
                 (n.hasInput(1) ? positionIn(n, 1, length, length - 1) : length - 1));
  n.output(sequence);
}

void sequenceLength(NodeImporter &n) {
  n.output(Operand{n.iota({}, std::ssize(sequenceInput(n))), DType::I64});
}

void concatFromSequence(NodeImporter &n) {
  std::vector<Operand> sequence = sequenceInput(n);
  if (sequence.empty())
    invalid("its sequence is empty");
  auto axis = n.requiredAttribute<int64_t>("axis");
  if (n.flag("new_axis"))
    for (Operand &operand : sequence)
      operand = n.unsqueeze(operand, n.axisIn(axis, operand.rank() + 1));
  n.output(n.join(n.axisIn(axis, sequence.front().rank()), sequence));
}

constexpr OpImporter kOps[] = {
    {"ConcatFromSequence", concatFromSequence}, {"SequenceAt", sequenceAt},
    {"SequenceConstruct", sequenceConstruct},   {"SequenceEmpty", sequenceEmpty},
    {"SequenceErase", sequenceErase},           {"SequenceInsert", sequenceInsert},
    {"SequenceLength", sequenceLength},         {"SplitToSequence", splitToSequence},
};

} // namespace

ArrayRef<OpImporter> sequenceOps() { return kOps; }

} // namespace fusec::onnx
