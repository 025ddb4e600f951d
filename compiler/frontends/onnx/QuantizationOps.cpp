// ONNX ops between floats and the integers that stand for them.
#include "compiler/frontends/onnx/Ops.h"
#include "passes/composites/Expansion.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// Checks a scale or a zero point, which is given for the tensor, for each index of an axis, or by
/// blocks. Adds the options that say which.
Value fitTo(NodeImporter &n, const Operand &given, const Operand &x, NamedAttrList &options) {
  int64_t axis = n.integer("axis", 1);
  int64_t block = n.integer("block_size", 0);
  if (block < 0)
    invalid("its block_size is negative");
  if (given.rank() == 0 || (given.rank() == 1 && n.sizes().decide(equal(given.size(0), 1))))
    return n.view(given, {}, Exprs(given.rank(), 0));
  axis = n.axisIn(axis, x.rank());
  options.set("axis", n.getI64IntegerAttr(axis));
  if (block == 0)
    return n.withSizes(given, x.size(axis));
  options.set("block_size", n.getI64IntegerAttr(block));
  Exprs blocks = x.sizes();
  blocks[axis] = ceilDiv(blocks[axis], block);
  return n.withSizes(given, blocks);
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
  NamedAttrList options(n.flagOption("unsigned", isUnsigned(type)));
  SmallVector<Value> operands{inPrecision(x), fitTo(n, inPrecision(scale), x, options)};
  // Converted here, a constant is converted once and for all.
  if (n.hasInput(2)) {
    DType wide = precision == DType::F64 ? precision : DType::F32;
    operands.push_back(fitTo(n, n.cast(n.inputLike(2, {nullptr, type}), wide), x, options));
  }
  Type result = tensorType(x.sizes(), typeFor(type, n));
  n.output(Operand{n.composite("quantize", operands, result, options), type});
}

void dequantize(NodeImporter &n) {
  Operand x = n.input(0, AnyIntegers);
  Operand scale = n.input(1, Floats);
  DType type = typeAttribute(n, "output_dtype", scale.type);
  if (byteWidth(x.type) > 4 || x.type == DType::U32 || !isFloat(type))
    invalid("it cannot turn {} into {}", toString(x.type), toString(type));
  NamedAttrList options(n.flagOption("unsigned", isUnsigned(x.type)));
  SmallVector<Value> operands{x};
  if (n.hasInput(2))
    operands.push_back(fitTo(n, n.cast(n.inputLike(2, x), DType::I32), x, options));
  operands.insert(operands.begin() + 1, fitTo(n, scale, x, options));
  Value y =
      n.composite("dequantize", operands, tensorType(x.sizes(), elementTypeOf(scale)), options);
  // The evaluator reads primitives, and makes a constant of a small quantized one such as a bias.
  if (product(x.sizes()).asConstant().value_or(INT64_MAX) <= kMaxSmallElements) {
    composites::MinorAxes unused;
    y = composites::expand(y.getDefiningOp<CompositeOp>(), unused).front();
  }
  n.output(n.cast(scale.with(y), type));
}

constexpr OpImporter kOps[] = {{"DequantizeLinear", dequantize}, {"QuantizeLinear", quantize}};

} // namespace

ArrayRef<OpImporter> quantizationOps() { return kOps; }

} // namespace fusec::onnx
