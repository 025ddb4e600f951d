#include "compiler/frontends/onnx/Quantization.h"

#include "compiler/frontends/onnx/StorageTypes.h"
#include "passes/composites/Expansion.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

NamedAttrList optionsOf(NodeImporter &n, const Quantization &quantization, DType levels) {
  NamedAttrList options(n.flagOption("unsigned", isUnsigned(levels)));
  if (quantization.axis)
    options.set("axis", n.getI64IntegerAttr(*quantization.axis));
  if (quantization.blockSize > 0)
    options.set("block_size", n.getI64IntegerAttr(quantization.blockSize));
  return options;
}

/// A scale or a zero point, for each element of `x`.
Value spreadOver(NodeImporter &n, const Operand &given, const Operand &x,
                 const Quantization &quantization) {
  if (given.rank() == 0)
    return n.broadcast(given, x.sizes());
  Exprs map = identityIndex(x.rank());
  Expr &index = map[*quantization.axis];
  if (quantization.blockSize == 0)
    return n.view(given, x.sizes(), index);
  index = floorDiv(index, quantization.blockSize);
  return n.view(given, x.sizes(), map);
}

Operand moveChannels(NodeImporter &n, const Operand &x, int64_t from, int64_t to) {
  if (x.rank() < 3)
    invalid("its input has rank {}, and needs at least 3", x.rank());
  return x.with(composites::moveAxis(n, x, from, to));
}

} // namespace

std::optional<Operand> unlessZero(const Operand &zeroPoint) {
  auto splat = dyn_cast_if_present<IntegerAttr>(splatValue(zeroPoint));
  return splat && splat.getValue().isZero() ? std::nullopt : std::optional(zeroPoint);
}

Quantization perTensorInputs(NodeImporter &n, size_t first, DType type) {
  Quantization quantization{n.scalarInput(first, n.input(first, Floats))};
  if (n.hasInput(first + 1))
    quantization.zeroPoint = unlessZero(n.scalarInput(first + 1, {nullptr, type}));
  return quantization;
}

Operand levelsInput(NodeImporter &n, size_t index, Kinds allowed) {
  Operand levels = n.input(index, allowed);
  if (storedBits(levels.type) != 8 || levels.type == DType::F8E8M0)
    invalid("its {} has the element type {}, but needs i8 or u8", n.describeInput(index),
            toString(levels.type));
  return levels;
}

Operand dequantized(NodeImporter &n, const Operand &levels, const Quantization &quantization) {
  const Operand &scale = quantization.scale;
  if (isMinifloat(levels.type)) {
    Value steps = n.cast(levels, scale.type);
    if (quantization.zeroPoint)
      steps = n.make<arith::SubFOp>(
          steps, spreadOver(n, n.cast(*quantization.zeroPoint, scale.type), levels, quantization));
    return scale.with(n.make<arith::MulFOp>(steps, spreadOver(n, scale, levels, quantization)));
  }
  SmallVector<Value> operands{levels, scale};
  // Converted here, a constant is converted once and for all.
  if (quantization.zeroPoint)
    operands.push_back(n.cast(*quantization.zeroPoint, DType::I32));
  Value y = n.composite("dequantize", operands, tensorType(levels.sizes(), elementTypeOf(scale)),
                        optionsOf(n, quantization, levels.type));
  // The evaluator reads primitives, and makes a constant of a small quantized one such as a bias.
  if (product(levels.sizes()).asConstant().value_or(INT64_MAX) <= kMaxSmallElements) {
    composites::MinorAxes unused;
    y = composites::expand(y.getDefiningOp<CompositeOp>(), unused).front();
  }
  return scale.with(y);
}

Operand quantized(NodeImporter &n, const Operand &x, const Quantization &quantization, DType type,
                  bool saturates) {
  std::optional<Operand> zeroPoint;
  if (quantization.zeroPoint)
    zeroPoint = n.cast(*quantization.zeroPoint, x.type);
  if (isMinifloat(type)) {
    Value divisor = spreadOver(n, quantization.scale, x, quantization);
    Value steps = n.widen(n.make<arith::DivFOp>(x.value, divisor));
    if (zeroPoint)
      steps = n.make<arith::AddFOp>(steps, spreadOver(n, *zeroPoint, x, quantization));
    return encoded(n, x.with(steps), type, {saturates});
  }
  SmallVector<Value> operands{x, quantization.scale};
  if (zeroPoint)
    operands.push_back(*zeroPoint);
  NamedAttrList options = optionsOf(n, quantization, type);
  if (isStorageType(type))
    options.set("bits", n.getI64IntegerAttr(storedBits(type)));
  return {n.composite("quantize", operands, tensorType(x.sizes(), typeFor(type, n)), options),
          type};
}

Operands dynamicallyQuantized(NodeImporter &n, const Operand &x) {
  ResultRange results =
      n.compositeWithResults("dynamic_quantize", x.value,
                             {tensorType(x.sizes(), n.getI8Type()),
                              tensorType({}, elementTypeOf(x)), tensorType({}, n.getI8Type())},
                             {});
  return {{results[0], DType::U8}, x.with(results[1]), {results[2], DType::U8}};
}

Operand channelsFirst(NodeImporter &n, const Operand &x) {
  return moveChannels(n, x, x.rank() - 1, 1);
}

Operand channelsLast(NodeImporter &n, const Operand &x) {
  return moveChannels(n, x, 1, x.rank() - 1);
}

} // namespace fusec::onnx
