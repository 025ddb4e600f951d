// exp(x) = 2^n * exp(r), where n is whole and r = x - n ln 2 is within ln(2) / 2 of zero.
#include "passes/math/Coefficients.h"
#include "passes/math/Functions.h"

#include <cmath>
#include <cstdlib>
#include <numbers>

namespace fusec::numerics {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

/// Far past where exp reaches zero and infinity. At the lower end the scale itself is zero, so the
/// masked lanes of a softmax do not underflow, which takes some processors many cycles.
double saturation(Lanes x) { return 2 * x.bias() * ln2; }

Lanes reduce(Lanes x, const Whole &n) {
  llvm::ArrayRef<double> parts = x.pick(kLn2);
  return mulAdd(n.asFloat, -parts[1], mulAdd(n.asFloat, -parts[0], x));
}

Lanes reducedExp(Lanes r) { return mulAdd(polynomial(r, kExp), r, 1); }
Lanes reducedExpm1(Lanes r) { return mulAdd(polynomial(r, kExpm1), r * r, r); }

} // namespace

Lanes exp(Lanes x) {
  x = clampMagnitude(x, saturation(x));
  Whole n = nearestWhole(x, log2e, 2 * x.bias());
  return scale(reducedExp(reduce(x, n)), n.lowBits);
}

Lanes expOfNegative(Lanes x) {
  // With the polynomial scaled down by 2^shift, one power of two spans all results, down to the
  // least subnormal. An odd shift keeps the offset even, so that ties round as they do in exp.
  int shift = x.pick(33, 63);
  int offset = x.bias() + shift;
  x = atLeast(x, -offset * ln2);
  Whole n = nearestWhole(x, log2e, offset);
  Lanes r = reduce(x, n);
  llvm::ArrayRef<double> terms = x.pick(kExp);
  Lanes sum = x.like(std::ldexp(terms.back(), -shift));
  for (double term : llvm::reverse(terms.drop_back()))
    sum = mulAdd(sum, r, std::ldexp(term, -shift));
  return mulAdd(sum, r, std::ldexp(1, -shift)) * powerOfTwo(n.lowBits);
}

Lanes exp2(Lanes x) {
  x = clampMagnitude(x, saturation(x) * log2e);
  Whole n = nearestWhole(x, 1, 2 * x.bias());
  return scale(reducedExp((x - n.asFloat) * ln2), n.lowBits);
}

Lanes expm1(Lanes x) {
  Lanes clamped = atMost(atLeast(x, -40), x.pick(89, 710));
  // Computes half the result, because 2^n may overflow where the result does not.
  Whole n = nearestWhole(clamped, log2e, x.bias() - 1);
  Lanes half = powerOfTwo(n.lowBits);
  Lanes result = mulAdd(half, reducedExpm1(reduce(clamped, n)), half - 0.5) * 2;
  // Halving would cost a subnormal its last bit, and -0 its sign.
  return select(abs(x) < 0x1p-60, x, result);
}

Lanes expm1OfNegative(Lanes x) {
  Whole n = nearestWhole(x, log2e, x.bias());
  Lanes power = powerOfTwo(n.lowBits);
  // One part of ln 2 is enough: its error grows with n, but counts only 2^n times.
  return mulAdd(power, reducedExpm1(mulAdd(n.asFloat, -ln2, x)), power - 1);
}

Lanes preciseExp(Pair x, int shift) {
  Lanes high = clampMagnitude(x.high, saturation(x.high) - std::abs(shift) * ln2);
  Lanes low = select(high == x.high, x.low, 0);
  Whole n = nearestWhole(high, log2e, 2 * high.bias() + shift);
  llvm::ArrayRef<double> parts = high.pick(kLn2);
  Pair r = exactSum(mulAdd(n.asFloat, -parts[0], high), mulAdd(n.asFloat, -parts[1], low));
  Pair linear = exactOrderedSum(high.like(1), r.high);
  Lanes rest =
      mulAdd(polynomial(r.high, kExpm1), r.high * r.high, mulAdd(r.low, linear.high, linear.low));
  return scale(linear.high + rest, n.lowBits);
}

} // namespace fusec::numerics
