// log(x) = n ln 2 + log(1 + f), where n is whole and 1 + f is within a factor of sqrt(2) of 1.
// With s = f / (2 + f), the second term is log((1 + s) / (1 - s)), an odd series in a small number.
#include "passes/math/Coefficients.h"
#include "passes/math/Functions.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace fusec::numerics {
namespace {

struct Reduced {
  Lanes n, f;
};

Reduced reduce(Lanes x) {
  Normalized parts = normalize(x, std::numbers::sqrt2 / 2);
  // Through i32, because only AVX-512 converts vectors of i64.
  return {resize(parts.exponent, 32).cast<arith::SIToFPOp>(x.element()), parts.significand - 1};
}

/// For a positive, finite x.
Lanes ordinaryLog(Lanes x) {
  auto [n, f] = reduce(x);
  Lanes s = f / (f + 2);
  Lanes square = s * s;
  // 2s = f - s f, so the leading term is the exact f and s only enters a correction.
  Lanes ofSignificand = mulAdd(s, mulAdd(polynomial(square, kLog), square, -f), f);
  ArrayRef<double> ln2 = x.pick(kLn2);
  return mulAdd(n, ln2[0], mulAdd(n, ln2[1], ofSignificand));
}

/// Completes any logarithm of x with zero, negative numbers, infinity and NaN.
Lanes withSpecialCases(Lanes x, Lanes ordinary) {
  Lanes result = select(x == 0, -HUGE_VAL, select(x < HUGE_VAL, ordinary, x));
  // All ones is a NaN, and cheaper to blend in than another.
  return (result.bits() | resizeSigned(x < 0, x.width())).asFloat();
}

/// Exact at the powers of the base, which callers round to get digit counts.
Lanes logInBase(Lanes x, const Table &logOfE) {
  return withSpecialCases(x, (preciseLog(x) * pairLike(x, logOfE)).rounded());
}

} // namespace

Lanes log(Lanes x) { return withSpecialCases(x, ordinaryLog(x)); }
Lanes log2(Lanes x) { return logInBase(x, kLog2E); }
Lanes log10(Lanes x) { return logInBase(x, kLog10E); }

Lanes log1p(Lanes x) {
  Lanes sum = x + 1;
  Lanes dropped = x - (sum - 1);
  return select(x == 0, x, withSpecialCases(sum, ordinaryLog(sum) + dropped / sum));
}

Pair preciseLog(Lanes x) {
  auto [n, f] = reduce(x);
  Pair divisor = exactOrderedSum(x.like(2), f);
  Lanes quotient = f / divisor.high;
  Lanes residual = mulAdd(-quotient, divisor.low, exactResidual(f, quotient, divisor.high));
  Pair s = {quotient, residual / divisor.high};

  Pair square = s * s;
  Pair twoThirds = pairLike(x, kTwoThirds);
  Pair series = exactOrderedSum(
      twoThirds.high, mulAdd(polynomial(square.high, kLogTail), square.high, twoThirds.low));
  ArrayRef<double> ln2 = x.pick(kLn2);
  return Pair{n * ln2[0], n * ln2[1]} + (Pair{s.high * 2, s.low * 2} + s * square * series);
}

} // namespace fusec::numerics
