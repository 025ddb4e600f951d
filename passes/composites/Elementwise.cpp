// Activations, powers and other formulas that map element by element.
#include "passes/composites/Expansion.h"

#include <cmath>
#include <limits>
#include <numbers>

using namespace mlir;
using arith::CmpIPredicate;

namespace fusec::composites {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// `numerator / (1 + exp(exponent))`. An overflow of `exp` gives 0, which is right.
Value logistic(Expansion &b, Expansion::Float numerator, Value exponent) {
  return b.divide(numerator, b.add(b.make<math::ExpOp>(exponent), 1.0));
}

Value sigmoid(Expansion &b, Value x) { return logistic(b, 1.0, b.make<arith::NegFOp>(x)); }

Value silu(Expansion &b, Value x) {
  return logistic(b, x, b.make<arith::NegFOp>(b.scale(x, b.number("alpha", 1))));
}

Value gelu(Expansion &b, Value x) {
  if (b.choice("approximate", {"none", "tanh"}) == "tanh") {
    // (1 + tanh u) / 2 is 1 / (1 + exp(-2u)), which is cheaper and keeps the negative tail.
    constexpr double kLinear = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    Value slope = b.add(b.multiply(b.multiply(x, x), kLinear * 0.044715), kLinear);
    return logistic(b, x, b.multiply(x, slope));
  }
  Value gate = b.add(b.make<math::ErfOp>(b.multiply(x, std::numbers::sqrt2 / 2)), 1.0);
  // Halving first keeps the largest floats finite.
  return b.multiply(b.multiply(x, 0.5), gate);
}

/// `max(x, 0) + log1p(exp(-|x|))`, in which nothing overflows.
Value softplus(Expansion &b, Value x) {
  Value decay = b.make<math::ExpOp>(b.make<arith::NegFOp>(b.make<math::AbsFOp>(x)));
  Value tail = b.make<math::Log1pOp>(decay);
  return b.add(b.maximum(x, 0.0), tail);
}

Value mish(Expansion &b, Value x) { return b.multiply(x, b.make<math::TanhOp>(softplus(b, x))); }

Value elu(Expansion &b, Value x) {
  Value curve = b.make<math::ExpM1Op>(b.scale(x, b.number("input_scale", 1)));
  Value negative = b.scale(curve, b.number("alpha", 1));
  return b.scale(b.select(b.less(x, 0.0), negative, x), b.number("scale", 1));
}

Value leakyRelu(Expansion &b, Value x) {
  Value negative = b.multiply(x, b.number("alpha", 0.01));
  return b.select(b.less(x, 0.0), negative, x);
}

Value hardSigmoid(Expansion &b, Value x) {
  Value line = b.add(b.multiply(x, b.number("alpha", 1.0 / 6)), b.number("beta", 0.5));
  return b.minimum(b.maximum(line, 0.0), 1.0);
}

Value hardSwish(Expansion &b, Value x) { return b.multiply(x, hardSigmoid(b, x)); }

template <Value (*Formula)(Expansion &, Value)>
Values activation(Expansion &b) {
  return {b.narrow(Formula(b, b.wideOperand(0)))};
}

Value compare(Expansion &b, CmpIPredicate predicate, Value x, double number) {
  return b.make<arith::CmpIOp>(predicate, x, b.constantLike(x, number));
}

bool isFloat(Value value) { return isa<FloatType>(elementTypeOf(value)); }

Values sign(Expansion &b) {
  Value x = b.operand(0);
  if (!isFloat(x)) {
    Value floored = b.make<arith::MaxSIOp>(x, b.constantLike(x, -1));
    return {b.make<arith::MinSIOp>(floored, b.constantLike(x, 1))};
  }
  Value notPositive = b.select(b.less(x, 0.0), -1.0, x);
  return {b.select(b.less(0.0, x), 1.0, notPositive)};
}

/// The remainder that has the sign of the divisor.
Values remainder(Expansion &b) {
  Value divisor = b.alignedOperand(1);
  if (isFloat(divisor)) {
    Value rest = b.make<arith::RemFOp>(b.operand(0), divisor);
    // -0 and NaN are on neither side, and stay.
    Value wrongSide =
        b.make<arith::SelectOp>(b.less(divisor, 0.0), b.less(0.0, rest), b.less(rest, 0.0));
    return {b.select(wrongSide, b.add(rest, divisor), rest)};
  }
  Value rest = b.make<arith::RemSIOp>(b.operand(0), divisor);
  Value signsDiffer = compare(b, CmpIPredicate::slt, b.make<arith::XOrIOp>(rest, divisor), 0);
  Value wrongSide = b.make<arith::AndIOp>(signsDiffer, compare(b, CmpIPredicate::ne, rest, 0));
  return {b.select(wrongSide, b.make<arith::AddIOp>(rest, divisor), rest)};
}

template <typename MultiplyOp>
Value powerBySquaring(Expansion &b, Value base, uint64_t exponent) {
  if (exponent == 0)
    return b.constantLike(base, 1);
  Value result = base;
  for (unsigned bit = llvm::Log2_64(exponent); bit-- > 0;) {
    result = b.make<MultiplyOp>(result, result);
    if ((exponent >> bit) & 1)
      result = b.make<MultiplyOp>(result, base);
  }
  return result;
}

/// Null unless a few exact ops stay within 4 ulp of `pow` and agree on its special values.
Value cheapFloatPower(Expansion &b, Value base, double exponent) {
  if (std::abs(exponent) == 0.5) {
    // pow takes -0 to +0 and -inf to +inf, where sqrt gives -0 and NaN.
    Value root = b.make<math::AbsFOp>(b.make<math::SqrtOp>(base));
    root = b.select(b.equal(base, -kInfinity), kInfinity, root);
    return exponent > 0 ? root : b.divide(1.0, root);
  }
  if (exponent != std::floor(exponent) || exponent < -2 || exponent > 4)
    return nullptr;
  // Inverting last would let the square overflow where the result is still a subnormal.
  return powerBySquaring<arith::MulFOp>(b, exponent < 0 ? b.divide(1.0, base) : base,
                                        static_cast<uint64_t>(std::abs(exponent)));
}

Value integerPower(Expansion &b, Value base, Value exponent) {
  auto constant = dyn_cast_if_present<IntegerAttr>(splatValue(exponent));
  if (constant && constant.getValue().isNonNegative())
    return powerBySquaring<arith::MulIOp>(b, base, constant.getValue().getZExtValue());

  Value one = b.constantLike(base, 1);
  Value result = one;
  Value square = base;
  Value bits = exponent;
  for (unsigned bit = 1; bit < elementTypeOf(base).getIntOrFloatBitWidth(); ++bit) {
    Value isSet = compare(b, CmpIPredicate::ne, b.make<arith::AndIOp>(bits, one), 0);
    result = b.select(isSet, b.make<arith::MulIOp>(result, square), result);
    square = b.make<arith::MulIOp>(square, square);
    bits = b.make<arith::ShRUIOp>(bits, one);
  }
  // A negative power truncates to 0, except of 1 and -1, for which only the lowest bit counts.
  Value isFraction =
      b.make<arith::AndIOp>(compare(b, CmpIPredicate::slt, exponent, 0),
                            compare(b, CmpIPredicate::ne, b.make<math::AbsIOp>(base), 1));
  return b.select(isFraction, 0.0, result);
}

Values power(Expansion &b) {
  if (!isFloat(b.operand(0)))
    return {integerPower(b, b.operand(0), b.alignedOperand(1))};
  Value base = b.wideOperand(0);
  Value exponent = b.wideOperand(1);
  if (auto constant = dyn_cast_if_present<FloatAttr>(splatValue(b.operand(1))))
    if (Value cheap = cheapFloatPower(b, base, constant.getValueAsDouble()))
      return {b.narrow(cheap)};
  return {b.narrow(b.make<math::PowFOp>(base, exponent))};
}

constexpr Composite kComposites[] = {
    {"elu", 1, 1, activation<elu>},
    {"gelu", 1, 1, activation<gelu>},
    {"hard_sigmoid", 1, 1, activation<hardSigmoid>},
    {"hard_swish", 1, 1, activation<hardSwish>},
    {"leaky_relu", 1, 1, activation<leakyRelu>},
    {"mish", 1, 1, activation<mish>},
    {"pow", 2, 2, power},
    {"remainder", 2, 2, remainder},
    {"sigmoid", 1, 1, activation<sigmoid>},
    {"sign", 1, 1, sign},
    {"silu", 1, 1, activation<silu>},
    {"softplus", 1, 1, activation<softplus>},
};

} // namespace

ArrayRef<Composite> elementwiseComposites() { return kComposites; }

} // namespace fusec::composites
