// ONNX ops between floats and the levels that stand for them.
#include "compiler/frontends/onnx/Quantization.h"
#include "compiler/frontends/onnx/StorageTypes.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// Demands `sizes` of the scale or zero point `given`, which comes from input `index`.
Operand fitTo(NodeImporter &n, const Operand &given, size_t index, ArrayRef<Expr> sizes,
              const Operand &x, const Quantization &quantization) {
  std::string blocks =
      quantization.blockSize > 0 ? fmt::format(" in blocks of {}", quantization.blockSize) : "";
  std::string problem = fmt::format(
      "its {} has the sizes {}, but axis {} of {}{} needs {}", n.describeInput(index),
      toString(given.sizes()), *quantization.axis, toString(x.sizes()), blocks, toString(sizes));
  if (given.rank() != std::ssize(sizes))
    invalid("{}", problem);
  for (auto [size, needed] : llvm::zip_equal(given.sizes(), sizes))
    n.sizes().demand(equal(size, needed), problem);
  return n.withSizes(given, sizes);
}

Exprs blocksOf(const Operand &x, const Quantization &quantization) {
  if (!llvm::isInt<32>(quantization.blockSize))
    invalid("its block_size is {}, and must be under 2^31", quantization.blockSize);
  Exprs blocks = x.sizes();
  blocks[*quantization.axis] = ceilDiv(blocks[*quantization.axis], quantization.blockSize);
  return blocks;
}

/// Checks the scale, and the zero point of the type `levels` in input 2. Each is given for the
/// tensor, for each index of an axis, or by blocks.
Quantization readQuantization(NodeImporter &n, const Operand &x, const Operand &scale,
                              DType levels) {
  int64_t axis = n.integer("axis", 1);
  int64_t blockSize = n.integer("block_size", 0);
  if (blockSize < 0)
    invalid("its block_size is negative");
  Quantization quantization;
  auto fit = [&](const Operand &given, size_t index) {
    if (given.rank() == 0 || (given.rank() == 1 && n.sizes().decide(equal(given.size(0), 1))))
      return given.with(n.view(given, {}, Exprs(given.rank(), 0)));
    quantization.axis = n.axisIn(axis, x.rank());
    quantization.blockSize = blockSize;
    Exprs sizes = blockSize == 0 ? Exprs{x.size(*quantization.axis)} : blocksOf(x, quantization);
    return fitTo(n, given, index, sizes, x, quantization);
  };
  quantization.scale = fit(scale, 1);
  if (n.hasInput(2))
    quantization.zeroPoint = unlessZero(fit(n.inputLike(2, {nullptr, levels}), 2));
  return quantization;
}

DType typeAttribute(NodeImporter &n, StringRef name, DType fallback) {
  int64_t code = n.integer(name, 0);
  return code == 0 ? fallback : elementTypeFor(code, "its " + name.str());
}

/// A power of two comes as f32.
Operand scaleInput(NodeImporter &n, Kinds allowed) {
  Operand scale = n.input(1, AnyType);
  return scale.type == DType::F8E8M0 ? decoded(n, scale) : n.input(1, allowed);
}

void quantize(NodeImporter &n) {
  Operand x = n.input(0, SignedNumbers);
  Operand scale = scaleInput(n, SignedNumbers);
  DType type =
      typeAttribute(n, "output_dtype", n.hasInput(2) ? n.input(2, AnyType).type : DType::U8);
  DType precision = typeAttribute(n, "precision", isFloat(scale.type) ? scale.type : DType::F64);
  if (isFloat(type) || type == DType::Bool || type == DType::F8E8M0 || byteWidth(type) > 2 ||
      !isFloat(precision))
    invalid("it cannot divide in {} and give {}", toString(precision), toString(type));

  auto inPrecision = [&](const Operand &operand) {
    Operand converted = n.cast(operand, precision);
    return n.integer("precision", 0) == 0 ? converted : rounded(n, converted);
  };
  n.output(quantized(n, inPrecision(x), readQuantization(n, x, inPrecision(scale), type), type,
                     n.flag("saturate", true)));
}

void dequantize(NodeImporter &n) {
  Operand x = n.input(0, static_cast<Kinds>(AnyIntegers | StorageTypes));
  Operand scale = scaleInput(n, Floats);
  DType type = typeAttribute(n, "output_dtype", scale.type);
  if (byteWidth(x.type) > 4 || x.type == DType::U32 || x.type == DType::F8E8M0 || !isFloat(type))
    invalid("it cannot turn {} into {}", toString(x.type), toString(type));
  n.output(n.cast(dequantized(n, x, readQuantization(n, x, scale, x.type)), type));
}

void dynamicQuantize(NodeImporter &n) {
  for (const Operand &result : dynamicallyQuantized(n, n.inputLike(0, {nullptr, DType::F32})))
    n.output(result);
}

/// The table of a GatherBlockQuantized, with its scales and zero points.
class BlockTable {
public:
  explicit BlockTable(NodeImporter &n)
      : n(n), given(n.input(0, static_cast<Kinds>(UnsignedIntegers | StorageTypes))),
        gatherAxis(n.axisIn(n.integer("gather_axis", 0), given.rank())),
        bits(n.integer("bits", 4)) {
    quantization.axis = n.axisIn(n.integer("quantize_axis", 1), given.rank());
    quantization.blockSize = n.integer("block_size", 128);
    checkFormat();
    levels = isBytes() ? unpack(given) : given;
    readScales();
    readZeroPoints();
  }

  /// A later pass keeps the rows that are not gathered from being dequantised.
  Operand gather(const Operand &indices) {
    return take(n, dequantized(n, levels, quantization), gatherAxis, indices);
  }

private:
  /// Whether the levels are packed in u8 along the last axis, rather than of a type of their own.
  bool isBytes() const { return given.type == DType::U8; }

  void checkFormat() {
    bool isReal = isMinifloat(given.type);
    if (given.type == DType::F8E8M0 || (!isBytes() && !isReal && storedBits(given.type) != 4))
      invalid("its {} cannot have the element type {}", n.describeInput(0), toString(given.type));
    if (!isReal && bits != 4 && !(isBytes() && (bits == 2 || bits == 8)))
      invalid("its bits are {}, but must be 4, or 2 or 8 for data of u8", bits);
    if (isBytes() && (gatherAxis != 0 || quantization.axis != given.rank() - 1 || given.rank() < 2))
      invalid("data of u8 must be gathered along its first axis, and quantised along its last");
    int64_t &size = quantization.blockSize;
    if (isReal && size == 0)
      size = std::max<int64_t>(n.sizes().fix(given.size(*quantization.axis)), 1);
    else if (size < 16 || !llvm::isPowerOf2_64(size))
      invalid("its block_size is {}, but must be a power of 2 from 16 on", size);
  }

  Operand unpack(const Operand &bytes) {
    return bits == 8 ? bytes : unpacked(n, bytes, bits == 4 ? DType::U4 : DType::U2);
  }

  void readScales() {
    Operand scales = n.input(2, Floats);
    Exprs blocks = blocksOf(levels, quantization);
    Exprs sizes = blocks;
    // The scales of floats may repeat along the other axes.
    if (isMinifloat(levels.type) && scales.rank() == levels.rank())
      for (int64_t axis = 0; axis < levels.rank(); ++axis)
        if (axis != quantization.axis && scales.size(axis) == 1)
          sizes[axis] = 1;
    quantization.scale = n.broadcastTo(fitTo(n, scales, 2, sizes, levels, quantization), blocks);
  }

  void readZeroPoints() {
    // Floats have none, so that one is refused as an input that was not read.
    if (!n.hasInput(3) || isMinifloat(levels.type)) {
      if (isBytes())
        quantization.zeroPoint =
            levels.with(n.constant(n.getIntegerAttr(n.getI8Type(), APInt(8, 1U << (bits - 1)))));
      return;
    }
    Exprs blocks = quantization.scale.sizes();
    Exprs sizes = blocks;
    if (isBytes())
      sizes.back() = ceilDiv(sizes.back(), 8 / bits);
    Operand points = fitTo(n, n.inputLike(3, given), 3, sizes, levels, quantization);
    if (isBytes())
      points = levels.with(n.slice(unpack(points), points.rank() - 1, 0, blocks.back()));
    quantization.zeroPoint = unlessZero(points);
  }

  NodeImporter &n;
  Operand given;
  int64_t gatherAxis;
  int64_t bits;
  Operand levels;
  Quantization quantization;
};

void gatherBlockQuantized(NodeImporter &n) {
  n.output(BlockTable(n).gather(n.cast(n.input(1, SignedIntegers), DType::I64)));
}

constexpr OpImporter kOps[] = {
    {"DequantizeLinear", dequantize},
    {"DynamicQuantizeLinear", dynamicQuantize},
    {"QuantizeLinear", quantize},
    {"com.microsoft.DequantizeLinear", dequantize},
    {"com.microsoft.GatherBlockQuantized", gatherBlockQuantized},
    {"com.microsoft.QuantizeLinear", quantize},
};

} // namespace

ArrayRef<OpImporter> quantizationOps() { return kOps; }

} // namespace fusec::onnx
