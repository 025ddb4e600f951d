// The hyperbolic functions from exp, and their inverses from log1p, in forms that do not cancel.
#include "passes/math/Coefficients.h"
#include "passes/math/Functions.h"

#include <cmath>
#include <numbers>

namespace fusec::numerics {
namespace {

/// exp(a) / 2, which is finite a little longer than exp(a).
Lanes halfExp(Lanes a) { return preciseExp({a, a.like(0)}, -1); }

/// log(1 + excess), where 1 + excess tends to 2a but overflows sooner.
Lanes logTendingToDouble(Lanes a, Lanes excess) {
  Lanes isHuge = a > 0x1p60;
  return log1p(select(isHuge, a, excess)) + select(isHuge, a.like(std::numbers::ln2), 0);
}

} // namespace

// A plain ratio of polynomials misses 4 ulp near 1, where all their rounding errors show. Here they
// vanish, because 2t / (1 + t^2) is flat at t = 1. The two polynomials also run side by side, which
// makes this nearly twice as fast as going through exp.
Lanes HalfAngle::operator()(Lanes x) const {
  Lanes a = atMost(abs(x), limit);
  Lanes square = a * a;
  Lanes opposite = polynomial(square, p) * a;
  Lanes adjacent = polynomial(square, q);
  Lanes numerator = opposite * (adjacent + adjacent);
  Lanes denominator = mulAdd(adjacent, adjacent, opposite * opposite);
  // Rounding must not take the result past 1. As integers, this leaves the multipliers free.
  denominator = denominator.bits().apply<mlir::arith::MaxSIOp>(numerator.bits()).asFloat();
  return flipSign(numerator / denominator, x.bits());
}

Lanes sinh(Lanes x) {
  Lanes a = abs(x);
  Lanes half = halfExp(a);
  return copySign(select(a < 1, oddSeries(a, kSinh), half - 0.25 / half), x);
}

Lanes cosh(Lanes x) {
  Lanes half = halfExp(abs(x));
  return half + 0.25 / half;
}

Lanes tanh(Lanes x) {
  if (HalfAngle::serves(x))
    return kTanhRatio(x);
  Lanes below = expm1OfNegative(atLeast(abs(x) * -2, -40));
  return copySign(below / (below + 2), x);
}

Lanes asinh(Lanes x) {
  Lanes a = abs(x);
  Lanes square = a * a;
  return copySign(logTendingToDouble(a, a + square / (1 + sqrt(square + 1))), x);
}

Lanes acosh(Lanes x) {
  Lanes above = x - 1;
  return select(x < 1, NAN, logTendingToDouble(x, above + sqrt(mulAdd(above, above, above * 2))));
}

Lanes atanh(Lanes x) {
  Lanes a = abs(x);
  Lanes twice = a * 2;
  Lanes result = log1p(twice + twice * a / (1 - a)) * 0.5;
  return select(a > 1, NAN, copySign(result, x));
}

} // namespace fusec::numerics
