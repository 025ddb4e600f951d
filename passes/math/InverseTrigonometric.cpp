// Identities bring every argument into [0, 1/2], where asin and atan are short odd series.
#include "passes/math/Coefficients.h"
#include "passes/math/Functions.h"

namespace fusec::numerics {
namespace {

/// count * pi/2 - x, for a count that is a power of two.
Lanes rightAnglesMinus(double count, Lanes x) {
  llvm::ArrayRef<double> halfPi = x.pick(kHalfPi);
  return (count * halfPi[1] - x) + count * halfPi[0];
}

/// asin(a) up to 1/2, and acos(a) beyond, which is 2 asin(sqrt((1 - a) / 2)).
Lanes asinOrAcos(Lanes a, Lanes isLarge) {
  Lanes square = select(isLarge, (1 - a) * 0.5, a * a);
  Lanes factor = select(isLarge, sqrt(square) * 2, a);
  return mulAdd(polynomial(square, kAsin) * square, factor, factor);
}

/// The angle of a point in the first quadrant, whose smaller coordinate is `ratio` times the other.
Lanes angleOfSlope(Lanes ratio, Lanes isSteep) {
  Lanes isLarge = ratio > 0.5;
  Lanes series = oddSeries(select(isLarge, (1 - ratio) / (1 + ratio), ratio), kAtan);
  Lanes angle = select(isLarge, rightAnglesMinus(0.5, series), series);
  return select(isSteep, rightAnglesMinus(1, angle), angle);
}

} // namespace

Lanes asin(Lanes x) {
  Lanes a = abs(x);
  Lanes isLarge = a > 0.5;
  Lanes angle = asinOrAcos(a, isLarge);
  return copySign(select(isLarge, rightAnglesMinus(1, angle), angle), x);
}

Lanes acos(Lanes x) {
  Lanes a = abs(x);
  Lanes isLarge = a > 0.5;
  Lanes angle = asinOrAcos(a, isLarge);
  return select(isLarge, select(x < 0, rightAnglesMinus(2, angle), angle),
                rightAnglesMinus(1, copySign(angle, x)));
}

Lanes atan(Lanes x) {
  Lanes a = abs(x);
  Lanes isSteep = a > 1;
  return copySign(angleOfSlope(select(isSteep, 1 / a, a), isSteep), x);
}

Lanes atan2(Lanes y, Lanes x) {
  Lanes rise = abs(y);
  Lanes run = abs(x);
  Lanes isSteep = rise > run;
  Lanes ratio = select(isSteep, run, rise) / select(isSteep, rise, run);
  // Two zeros count as flat, and two infinities as a diagonal.
  ratio = select(rise == run, select(rise == 0, rise, 1), ratio);
  Lanes angle = angleOfSlope(ratio, isSteep);
  return copySign(select(x.bits() < 0, rightAnglesMinus(2, angle), angle), y);
}

} // namespace fusec::numerics
