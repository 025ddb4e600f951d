// The formulas, for f32 and f64. docs/numerics.md has their measured errors.
#pragma once

#include "passes/math/Exact.h"
#include "passes/math/Lanes.h"

#include <utility>

namespace fusec::numerics {

// Exponential.cpp
Lanes exp(Lanes x);
/// The bits of exp(x) in fewer steps, for x up to 0.
Lanes expOfNegative(Lanes x);
Lanes exp2(Lanes x);
Lanes expm1(Lanes x);
/// exp(x) - 1 in fewer steps, for x from -80 to 0.
Lanes expm1OfNegative(Lanes x);
/// exp(x) * 2^shift, so nearly rounded correctly that a result the format can hold is exact.
Lanes preciseExp(Pair x, int shift = 0);

// Logarithm.cpp
Lanes log(Lanes x);
Lanes log2(Lanes x);
Lanes log10(Lanes x);
Lanes log1p(Lanes x);
/// log(x) with a dozen more bits than the format has, for a positive, finite x.
Pair preciseLog(Lanes x);

// Power.cpp
Lanes pow(Lanes x, Lanes y);
/// The exponent is a signed integer of any width.
Lanes powInteger(Lanes x, Lanes n);
Lanes cbrt(Lanes x);
Lanes rsqrt(Lanes x);

// Trigonometric.cpp
Lanes sin(Lanes x);
Lanes cos(Lanes x);
std::pair<Lanes, Lanes> sinCos(Lanes x);
Lanes tan(Lanes x);

// InverseTrigonometric.cpp
Lanes asin(Lanes x);
Lanes acos(Lanes x);
Lanes atan(Lanes x);
Lanes atan2(Lanes y, Lanes x);

// Hyperbolic.cpp
/// An odd function that tends to 1, as 2t / (1 + t^2) with t = x P(x^2) / Q(x^2).
struct HalfAngle {
  /// From here on the result is exactly 1.
  double limit;
  Table p, q;

  /// The fits are for f32, and only stay within 4 ulp if multiply-adds round once.
  static bool serves(Lanes x) { return x.width() == 32 && x.features().fusedMultiplyAdd; }
  Lanes operator()(Lanes x) const;
};

Lanes sinh(Lanes x);
Lanes cosh(Lanes x);
Lanes tanh(Lanes x);
Lanes asinh(Lanes x);
Lanes acosh(Lanes x);
Lanes atanh(Lanes x);

// ErrorFunction.cpp
Lanes erf(Lanes x);
Lanes erfc(Lanes x);

// Rounding.cpp
Lanes roundEven(Lanes x);
Lanes round(Lanes x);
Lanes floor(Lanes x);
Lanes ceil(Lanes x);
Lanes trunc(Lanes x);

// Ordering.cpp
Lanes maximum(Lanes a, Lanes b);
Lanes minimum(Lanes a, Lanes b);
Lanes maximumNumber(Lanes a, Lanes b);
Lanes minimumNumber(Lanes a, Lanes b);
Lanes clamp(Lanes x, Lanes low, Lanes high);

// FusedMultiplyAdd.cpp
/// Correctly rounded on every target.
Lanes fma(Lanes a, Lanes b, Lanes c);
/// a * b + c of f32 operands, in f64 and rounded to odd: ready to be rounded to any narrower type.
Lanes fmaRoundedToOdd(Lanes a, Lanes b, Lanes c);

// Remainder.cpp
/// C's fmod, which is exact.
Lanes fmod(Lanes x, Lanes y);

} // namespace fusec::numerics
