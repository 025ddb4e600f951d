// A correctly rounded a * b + c for targets without the instruction. It is slow, and only serves
// graphs that ask for `math.fma`: the formulas here multiply and add instead.
#include "passes/math/Functions.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace fusec::numerics {
namespace {

Normalized normalizeSigned(Lanes x) {
  Normalized parts = normalize(abs(x));
  return {copySign(parts.significand, x), parts.exponent};
}

/// Rounds x * 2^exponent once. The high part of `x` is its nearest f64, and is not zero.
Lanes roundScaled(Pair x, Lanes exponent) {
  Normalized parts = normalizeSigned(x.high);
  exponent = atMost(atLeast(exponent + parts.exponent, -1100), 1100);
  // A subnormal result is rounded again. Where that is a tie, the low part has to break it.
  Lanes inSmallestSteps = parts.significand * powerOfTwo(atMost(exponent + 1074, 60) + 1023);
  Lanes isTie = abs(inSmallestSteps - roundEven(inSmallestSteps)) == 0.5;
  Lanes significand =
      select(isTie & (x.low != 0), nextToward(parts.significand, x.low), parts.significand);
  return scale(significand, exponent + 2 * 1023);
}

/// Boldo and Melquiond's method, on operands scaled so that no step overflows or underflows.
Lanes emulateForF64(Lanes a, Lanes b, Lanes c) {
  Normalized left = normalizeSigned(a);
  Normalized right = normalizeSigned(b);
  Normalized addend = normalizeSigned(c);
  Lanes exponent = left.exponent + right.exponent;
  // Across a wider gap, a smaller c matters only by its sign, and a smaller product not at all.
  constexpr int kWidestGap = 120;
  Lanes gap = addend.exponent - exponent;
  Lanes aligned =
      addend.significand * powerOfTwo(atMost(atLeast(gap, -kWidestGap), kWidestGap) + 1023);

  Pair product = exactProduct(left.significand, right.significand);
  Pair sum = exactSum(aligned, product.high);
  Pair total = exactSum(sum.high, roundToOdd(exactSum(sum.low, product.low)));
  Lanes result = select(total.high == 0, 0, roundScaled(total, exponent));

  result = select(c == 0, a * b, select((gap > kWidestGap) | ~isFinite(c), c, result));
  Lanes isOrdinary = isFinite(a) & isFinite(b) & (a != 0) & (b != 0);
  return select(isOrdinary, result, a * b + c);
}

} // namespace

Lanes fmaRoundedToOdd(Lanes a, Lanes b, Lanes c) {
  auto wide = [](Lanes x) { return x.cast<arith::ExtFOp>(x.emitter().getF64Type()); };
  return roundToOdd(exactSum(wide(a) * wide(b), wide(c)));
}

Lanes fma(Lanes a, Lanes b, Lanes c) {
  if (a.features().fusedMultiplyAdd)
    return a.apply<math::FmaOp>(b, c);
  if (a.width() == 64)
    return emulateForF64(a, b, c);
  return fmaRoundedToOdd(a, b, c).cast<arith::TruncFOp>(a.element());
}

} // namespace fusec::numerics
