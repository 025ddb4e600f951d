// For each of the two, one polynomial and one exponential cover the whole range, with no branch.
#include "passes/math/Coefficients.h"
#include "passes/math/Functions.h"

namespace fusec::numerics {

Lanes erf(Lanes x) {
  if (HalfAngle::serves(x))
    return kErfRatio(x);
  // From this limit on, the result rounds to 1.
  Lanes a = atMost(abs(x), x.pick(4, 6));
  return copySign(expm1OfNegative(polynomial(a, kErf) * a), x);
}

Lanes erfc(Lanes x) {
  // From this limit on, the result rounds to 0.
  Lanes a = atMost(abs(x), x.pick(10.5, 27.5));
  Lanes t = a / (a + 3);
  Pair square = exactProduct(a, a);
  Pair divisor = exactSum(a * 2, a.like(1));
  // The exponent also makes up for the rounding of the divisor.
  Lanes decay = preciseExp({-square.high, -square.low - divisor.low / divisor.high});
  Lanes result = mulAdd(polynomial(t - 0.5, kErfc) * t, decay, decay) / divisor.high;
  return select(x < 0, 2 - result, result);
}

} // namespace fusec::numerics
