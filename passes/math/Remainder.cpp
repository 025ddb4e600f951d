// fmod as a long division of the significands. A step takes nearly as many digits as the format
// has, so one is enough unless the quotient is in the millions.
#include "passes/math/Branches.h"
#include "passes/math/Functions.h"

#include <cmath>

namespace fusec::numerics {

Lanes fmod(Lanes x, Lanes y) {
  Normalized dividend = normalize(abs(x));
  Normalized divisor = normalize(abs(y));
  Lanes isDefined = isFinite(x) & (abs(y) > 0);
  Lanes isSmall = abs(x) < abs(y);
  Lanes digits = select(isDefined & ~isSmall, dividend.exponent - divisor.exponent, 0);

  // Leaves the remainder within a divisor of zero, on either side. More steps that bring down no
  // digits keep it so, and therefore other lanes cannot change the result.
  auto step = [&](const State &state) -> State {
    Lanes count = atMost(state[1], x.fractionBits() - 3);
    Lanes shifted = state[0] * powerOfTwo(count + x.bias());
    Lanes quotient = roundEven(shifted / divisor.significand);
    return {exactResidual(shifted, quotient, divisor.significand), state[1] - count};
  };
  auto hasDigitsLeft = [](const State &state) { return state[1] > 0; };
  Lanes rest = repeatWhileAnyLane(step({dividend.significand, digits}), hasDigitsLeft, step)[0];

  rest = select(rest < 0, rest + divisor.significand, rest);
  Lanes result = copySign(scale(rest, divisor.exponent + 2 * x.bias()), x);
  return select(isDefined, select(isSmall, x, result), NAN);
}

} // namespace fusec::numerics
