// Formulas between floats and the integers that stand for them.
#include "passes/composites/Minifloats.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec::composites {
namespace {

constexpr size_t kScale = 1;
constexpr size_t kZeroPoint = 2;

/// Reads scales and zero points, which are given for the whole tensor, for each index of an axis,
/// or for each block along an axis.
class Granularity {
public:
  explicit Granularity(Expansion &b)
      : b(b), sizes(sizesOf(b.operand(0))), isUnsigned(b.flag("unsigned")),
        blockSize(b.size("block_size")) {
    if (b.hasOption("axis"))
      axis = b.axis();
    if (blockSize && blockSize->asConstant().value_or(0) < 1)
      fail("needs a positive integer for the option 'block_size'");
  }

  /// An operand in this type, with the sizes of the first.
  Value spread(size_t operand, Type element) {
    Value given = b.convert(b.operand(operand), element, isUnsigned);
    if (sizesOf(given).empty())
      return b.broadcast(given, sizes);
    if (!axis)
      fail("needs the option 'axis', since operand {} does not have rank 0", operand);
    if (!blockSize) {
      b.checkHasSizes(operand, sizes[*axis]);
      return b.view(given, sizes, Expr::variable(*axis));
    }
    Exprs blocks = sizes;
    Exprs map = identityIndex(sizes.size());
    blocks[*axis] = ceilDiv(sizes[*axis], *blockSize);
    map[*axis] = floorDiv(map[*axis], *blockSize);
    b.checkHasSizes(operand, blocks);
    return b.view(given, sizes, map);
  }

  Expansion &b;
  const Exprs sizes;
  /// Whether the integers are.
  const bool isUnsigned;

private:
  std::optional<int64_t> axis;
  std::optional<Expr> blockSize;
};

bool isIntegerOfWidth(Type type, unsigned most) {
  return type.isInteger() && !type.isInteger(1) && type.getIntOrFloatBitWidth() <= most;
}

/// The division is in the type of x even if that is narrow, since its rounding decides the level.
Values quantize(Expansion &b) {
  Value x = b.operand(0);
  Type real = elementTypeOf(x);
  if (!isa<FloatType>(real) || elementTypeOf(b.operand(kScale)) != real)
    fail("needs floats of one type in operands 0 and 1; convert them first");
  if (b.resultCount() != 1 || !isIntegerOfWidth(elementTypeOf(b.result(0)), 16))
    fail("must be declared to give one result, of i8 or i16");
  Granularity granularity(b);
  Value divisor = granularity.spread(kScale, real);
  auto splat = dyn_cast_if_present<FloatAttr>(splatValue(divisor));
  Value steps = splat && splat.getValueAsDouble() == 1 ? x : b.divide(x, divisor);
  Value level = b.widen(b.make<math::RoundEvenOp>(steps));
  if (b.operandCount() > kZeroPoint)
    level = b.add(level, granularity.spread(kZeroPoint, elementTypeOf(level)));
  Type result = elementTypeOf(b.result(0));
  if (b.hasOption("bits")) {
    int64_t bits = b.count("bits");
    if (bits > result.getIntOrFloatBitWidth())
      fail("needs the option 'bits' to be at most the width of its result");
    double lowest = granularity.isUnsigned ? 0 : -(1 << (bits - 1));
    level = b.minimum(b.maximum(level, lowest), lowest + (1 << bits) - 1);
  }
  // The conversion saturates.
  return {b.convert(level, result, false, granularity.isUnsigned)};
}

/// Spreads the levels of u8 over the range of x and 0, in the steps that ONNX Runtime takes.
Values dynamicQuantize(Expansion &b) {
  Value x = b.widened(0);
  auto axes = llvm::to_vector(llvm::seq<int64_t>(std::ssize(sizesOf(x))));
  Value least = b.minimum(b.reduce(Combiner::Min, x, axes), 0.0);
  Value greatest = b.maximum(b.reduce(Combiner::Max, x, axes), 0.0);
  Value scale =
      b.select(b.equal(least, greatest), 1.0, b.divide(b.subtract(greatest, least), 255.0));
  Value offset = b.make<math::RoundEvenOp>(b.subtract(0.0, b.divide(least, scale)));
  Value zeroPoint = b.convert(offset, b.getI8Type(), false, /*toUnsigned=*/true);
  Values levels = b.call("quantize", {x, scale, zeroPoint}, tensorType(sizesOf(x), b.getI8Type()),
                         b.getNamedAttr("unsigned", b.getUnitAttr()));
  return {levels.front(), scale, zeroPoint};
}

Values dequantize(Expansion &b) {
  Granularity granularity(b);
  Type real = elementTypeOf(b.operand(kScale));
  if (!isIntegerOfWidth(elementTypeOf(b.operand(0)), granularity.isUnsigned ? 16 : 32))
    fail("needs integers that i32 holds in operand 0");
  if (!isa<FloatType>(real))
    fail("needs floats in operand 1; convert it first");
  Value level = b.convert(b.operand(0), b.getI32Type(), granularity.isUnsigned);
  if (b.operandCount() > kZeroPoint)
    level = b.make<arith::SubIOp>(level, granularity.spread(kZeroPoint, b.getI32Type()));
  Type wide = real.isF64() ? real : b.getF32Type();
  Value steps = b.convert(level, wide);
  return {b.convert(b.multiply(steps, granularity.spread(kScale, wide)), real)};
}

Values unpack(Expansion &b) {
  Value bytes = b.operand(0);
  int64_t bits = b.count("bits");
  if (bits != 2 && bits != 4)
    fail("needs 2 or 4 for the option 'bits'");
  if (!elementTypeOf(bytes).isInteger(8) || sizesOf(bytes).empty())
    fail("needs i8 with at least one axis in operand 0");
  if (b.resultCount() != 1 || !hasSizes(b.result(0).getType()) || sizesOf(b.result(0)).empty())
    fail("must be declared to give one result, with the size of its last axis");
  int64_t count = 8 / bits;
  Exprs sizes = sizesOf(bytes);
  Expr held = std::exchange(sizes.back(), sizesOf(b.result(0)).back()) * count;
  b.demand({sizes.back(), Condition::Relation::LessOrEqual, held}, "unpack",
           "is declared to give more values than its operand holds");
  Exprs map = identityIndex(sizes.size());
  Expr start = mod(map.back(), count) * bits;
  map.back() = floorDiv(map.back(), count);
  // Up to the top and down again, which extends the sign if there is one.
  Value above = b.convert(b.iota(sizes, 8 - bits - start), b.getI8Type());
  Value top = b.make<arith::ShLIOp>(b.view(bytes, sizes, map), above);
  Value down = b.constantLike(top, static_cast<double>(8 - bits));
  return {b.flag("unsigned") ? b.make<arith::ShRUIOp>(top, down)
                             : b.make<arith::ShRSIOp>(top, down)};
}

/// A block of zeros divides to NaN, whose level is 0. One that is not finite keeps that in its
/// scale.
Values quantizeBlocks(Expansion &b) {
  constexpr double kTopLevel = 127;
  Value x = b.widened(0);
  Exprs sizes = sizesOf(x);
  if (sizes.empty() || !b.hasOption("block_size"))
    fail("needs an operand with at least one axis, and the option 'block_size'");
  int64_t block = b.count("block_size");
  int64_t axis = std::ssize(sizes) - 1;
  Exprs blocks = sizes;
  blocks.back() = ceilDiv(sizes.back(), block);
  Exprs filling = sizes;
  filling.back() = blocks.back() * block - sizes.back();
  if (filling.back() != 0)
    x = b.concat(axis, {x, b.constant(b.getZeroAttr(elementTypeOf(x)), filling)});
  Exprs whole = sizesOf(x);
  blocks.push_back(block);
  x = b.reshape(x, blocks);
  Value top = b.reduce(Combiner::Max, b.make<math::AbsFOp>(x), axis + 1);
  Value factor = b.view(b.divide(kTopLevel, top), blocks, identityIndex(sizes.size()));
  Value levels = b.convert(b.make<math::RoundEvenOp>(b.multiply(x, factor)), b.getI8Type());
  return {b.slice(b.reshape(levels, whole), axis, 0, sizes.back()), b.divide(top, kTopLevel)};
}

constexpr Composite kComposites[] = {{"decode_float", 1, 1, decodeFloat},
                                     {"dequantize", 2, 3, dequantize},
                                     {"dynamic_quantize", 1, 1, dynamicQuantize},
                                     {"encode_float", 1, 1, encodeFloat},
                                     {"quantize", 2, 3, quantize},
                                     {"quantize_blocks", 1, 1, quantizeBlocks},
                                     {"unpack", 1, 1, unpack}};

} // namespace

ArrayRef<Composite> quantizationComposites() { return kComposites; }

} // namespace fusec::composites
