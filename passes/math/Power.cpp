// |x|^y = exp(y log |x|). The exponential multiplies the logarithm's error by up to 745, so that
// is carried in pairs.
#include "passes/math/Functions.h"

#include <cmath>

using namespace mlir;

namespace fusec::numerics {
namespace {

/// The exponents that models spell out, in a few instructions.
std::optional<Lanes> powConstant(Lanes x, double y) {
  if (y == 1)
    return x;
  if (y == 2)
    return x * x;
  if (y == 3)
    return x * x * x;
  if (y == -1)
    return 1 / x;
  if (std::abs(y) != 0.5)
    return std::nullopt;
  // Unlike sqrt, pow ignores the sign of a zero and of an infinity.
  Lanes root = select(x == -HUGE_VAL, HUGE_VAL, abs(sqrt(x)));
  return y > 0 ? root : 1 / root;
}

/// |x|^y, negated where x is negative and y is odd. `y` times any logarithm must be finite.
Lanes powOfMagnitude(Lanes x, Pair y, Lanes yIsOdd) {
  Lanes a = abs(x);
  Pair exponent = preciseLog(a) * y;
  // Infinite logarithms, and NaN, would not survive the arithmetic of pairs.
  Lanes extreme = select(a == 0, -HUGE_VAL, a) * y.high;
  exponent.high = select((a > 0) & (a < HUGE_VAL), exponent.high, extreme);
  Lanes magnitude = preciseExp(exponent);
  return select((y.high == 0) | (x == 1), 1, select(yIsOdd, copySign(magnitude, x), magnitude));
}

} // namespace

Lanes pow(Lanes x, Lanes y) {
  if (std::optional<double> constant = y.constantFloat())
    if (std::optional<Lanes> result = powConstant(x, *constant))
      return *result;
  // Beyond this, y is even, and every x but 1 and -1 gives zero or infinity.
  y = clampMagnitude(y, y.pick(0x1p32, 0x1p64));
  Lanes isWhole = roundEven(y) == y;
  Lanes half = y * 0.5;
  Lanes result = powOfMagnitude(x, {y, y.like(0)}, isWhole & (roundEven(half) != half));
  return select((x < 0) & (x > -HUGE_VAL) & ~isWhole, NAN, result);
}

Lanes powInteger(Lanes x, Lanes n) {
  if (std::optional<APInt> constant = n.constantInteger())
    if (std::optional<Lanes> result = powConstant(x, constant->signedRoundToDouble()))
      return *result;
  n = resizeSigned(n, std::max(n.width(), 32));
  // In two parts, because a float may not hold all the digits that matter.
  Lanes lowDigits = n & 0xfff;
  Pair y = exactOrderedSum((n - lowDigits).cast<arith::SIToFPOp>(x.element()),
                           lowDigits.cast<arith::SIToFPOp>(x.element()));
  return powOfMagnitude(x, y, (n & 1) != 0);
}

Lanes cbrt(Lanes x) {
  Lanes a = abs(x);
  Lanes guess = exp(log(a) * (1.0 / 3));
  // One step of Newton's method doubles the correct digits.
  Lanes root = mulAdd(a / (guess * guess) - guess, 1.0 / 3, guess);
  return select((a > 0) & (a < HUGE_VAL), copySign(root, x), x);
}

Lanes rsqrt(Lanes x) { return 1 / sqrt(x); }

} // namespace fusec::numerics
