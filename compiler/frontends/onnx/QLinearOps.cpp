// The QLinear ops of com.microsoft. Each is a float op between DequantizeLinear and QuantizeLinear.
#include "compiler/frontends/onnx/Quantization.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// The levels, the scale and the zero point of one tensor are inputs in a row.
constexpr size_t kInputsPerTensor = 3;

/// Reads and writes tensors whose levels have one type.
class QLinear {
public:
  /// Input `first` has that type.
  explicit QLinear(NodeImporter &n, size_t first = 0) : n(n), type(levelsInput(n, first).type) {}

  /// The numbers that the levels in input `index` stand for.
  Operand input(size_t index) {
    Operand levels = n.inputLike(index, {nullptr, type});
    return dequantized(n, levels, quantization(index + 1));
  }
  /// By the scale in input `index`, and the zero point after it.
  Operand quantize(const Operand &y, size_t index) {
    return quantized(n, y, quantization(index), type);
  }

private:
  Quantization quantization(size_t index) {
    n.inputLike(index, {nullptr, DType::F32});
    return perTensorInputs(n, index, type);
  }

  NodeImporter &n;
  DType type;
};

void elementwise(NodeImporter &n, StringRef op, size_t count) {
  QLinear q(n);
  Operands operands;
  for (size_t index = 0; index < count; ++index)
    operands.push_back(q.input(index * kInputsPerTensor));
  n.output(q.quantize(importAs(n, op, operands), count * kInputsPerTensor));
}

void pool(NodeImporter &n, StringRef op) {
  QLinear q(n);
  Operand x = q.input(0);
  Operand y = q.quantize(importAs(n, op, hasChannelsLast(n) ? channelsFirst(n, x) : x), 3);
  n.output(hasChannelsLast(n) ? channelsLast(n, y) : y);
}

void softmax(NodeImporter &n) {
  QLinear q(n);
  Operand x = q.input(0);
  // The attribute is the opset of the Softmax that was quantised. The default axis ignores it.
  int64_t axis = n.axisIn(n.integer("axis", -1), x.rank());
  int64_t end = n.requiredAttribute<int64_t>("opset") < 13 ? x.rank() : axis + 1;
  n.output(q.quantize(n.apply("softmax", x, n.option("axes", axesBetween(axis, end))), 3));
}

void where(NodeImporter &n) {
  QLinear q(n, 1);
  n.output(q.quantize(importAs(n, "Where", {n.input(0, Bools), q.input(1), q.input(4)}), 7));
}

/// Each part is quantised before the join, so that levels and not floats are moved.
void concat(NodeImporter &n) {
  constexpr size_t kFirstPart = 2;
  QLinear q(n, kFirstPart);
  Operands parts;
  for (size_t index = kFirstPart; index < n.inputCount(); index += kInputsPerTensor)
    parts.push_back(q.quantize(q.input(index), 0));
  n.output(importAs(n, "Concat", parts));
}

constexpr OpImporter kOps[] = {
    {"com.microsoft.QLinearAdd", [](NodeImporter &n) { elementwise(n, "Add", 2); }},
    {"com.microsoft.QLinearAveragePool", [](NodeImporter &n) { pool(n, "AveragePool"); }},
    {"com.microsoft.QLinearConcat", concat},
    {"com.microsoft.QLinearGlobalAveragePool",
     [](NodeImporter &n) { pool(n, "GlobalAveragePool"); }},
    {"com.microsoft.QLinearLeakyRelu", [](NodeImporter &n) { elementwise(n, "LeakyRelu", 1); }},
    {"com.microsoft.QLinearMul", [](NodeImporter &n) { elementwise(n, "Mul", 2); }},
    {"com.microsoft.QLinearSigmoid", [](NodeImporter &n) { elementwise(n, "Sigmoid", 1); }},
    {"com.microsoft.QLinearSoftmax", softmax},
    {"com.microsoft.QLinearWhere", where},
};

} // namespace

ArrayRef<OpImporter> qLinearOps() { return kOps; }

} // namespace fusec::onnx
