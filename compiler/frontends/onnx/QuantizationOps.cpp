// ONNX ops between floats and the integers that stand for them.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// Repeats a scale or a zero point, given for the tensor, for each index of an axis, or by blocks.
Value spreadOver(NodeImporter &n, const Operand &given, const Operand &x) {
  int64_t axis = n.integer("axis", 1);
  int64_t block = n.integer("block_size", 0);
  Exprs sizes = x.sizes();
  if (block < 0)
    invalid("its block_size is negative");
  if (given.rank() == 0 || (given.rank() == 1 && n.sizes().decide(equal(given.size(0), 1))))
    return n.view(given, sizes, Exprs(given.rank(), 0));
  axis = n.axisIn(axis, x.rank());
  if (block == 0)
    return n.view(n.withSizes(given, sizes[axis]), sizes, Expr::variable(axis));
  Exprs blocks = sizes;
  Exprs map = identityIndex(sizes.size());
  blocks[axis] = ceilDiv(sizes[axis], block);
  map[axis] = floorDiv(map[axis], block);
  return n.view(n.withSizes(given, blocks), sizes, map);
}

DType typeAttribute(NodeImporter &n, StringRef name, DType fallback) {
  int64_t code = n.integer(name, 0);
  return code == 0 ? fallback : elementTypeFor(code, "its " + name.str());
}

void quantize(NodeImporter &n) {
  Operand x = n.input(0, SignedNumbers);
  Operand scale = n.input(1, SignedNumbers);
  DType type = typeAttribute(n, "output_dtype", n.hasInput(2) ? n.input(2).type : DType::U8);
  DType precision = typeAttribute(n, "precision", isFloat(scale.type) ? scale.type : DType::F64);
  if (isFloat(type) || type == DType::Bool || byteWidth(type) > 2 || !isFloat(precision))
    invalid("it cannot divide in {} and give {}", toString(precision), toString(type));
  // It bears only on 8-bit floats.
  n.ignoreAttribute("saturate");

  auto inPrecision = [&](const Operand &operand) {
    Operand converted = n.cast(operand, precision);
    return n.integer("precision", 0) == 0 ? converted : rounded(n, converted);
  };
  Value steps = n.make<arith::DivFOp>(inPrecision(x).value, spreadOver(n, inPrecision(scale), x));
  Operand level = n.widened({n.make<math::RoundEvenOp>(steps), precision});
  if (n.hasInput(2)) {
    Operand zero = n.cast(n.inputLike(2, {nullptr, type}), level.type);
    level = level.with(n.make<arith::AddFOp>(level.value, spreadOver(n, zero, x)));
  }
  // The conversion saturates.
  n.output(n.cast(level, type));
}

void dequantize(NodeImporter &n) {
  Operand x = n.input(0, AnyIntegers);
  Operand scale = n.input(1, Floats);
  DType type = typeAttribute(n, "output_dtype", scale.type);
  if (byteWidth(x.type) > 4 || x.type == DType::U32 || !isFloat(type))
    invalid("it cannot turn {} into {}", toString(x.type), toString(type));
  Operand level = n.cast(x, DType::I32);
  if (n.hasInput(2))
    level = level.with(n.make<arith::SubIOp>(
        level.value, spreadOver(n, n.cast(n.inputLike(2, x), DType::I32), x)));
  Value y = n.make<arith::MulFOp>(n.cast(level, scale.type).value, spreadOver(n, scale, x));
  n.output(n.cast(scale.with(y), type));
}

constexpr OpImporter kOps[] = {{"DequantizeLinear", dequantize}, {"QuantizeLinear", quantize}};

} // namespace

ArrayRef<OpImporter> quantizationOps() { return kOps; }

} // namespace fusec::onnx
