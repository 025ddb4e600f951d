// Maxima and minima as IEEE 754-2019 has them, where -0 is less than +0.
//
// x86 has `a > b ? a : b` as one instruction, which gives b for a tie and for NaN. Taking that in
// both orders and merging the bits is cheaper than the three blends that LLVM would use.
#include "passes/math/Functions.h"

#include <cmath>

namespace fusec::numerics {
namespace {

/// Moves a constant operand to `b`, and returns it unless it is NaN.
std::optional<double> constantLast(Lanes &a, Lanes &b) {
  if (a.constantFloat())
    std::swap(a, b);
  std::optional<double> constant = b.constantFloat();
  return constant && !std::isnan(*constant) ? constant : std::nullopt;
}

Lanes unlessNaN(Lanes x, Lanes otherwise) {
  std::optional<double> constant = x.constantFloat();
  return constant && !std::isnan(*constant) ? x : select(isNaN(x), otherwise, x);
}

} // namespace

Lanes maximum(Lanes a, Lanes b) {
  if (std::optional<double> limit = constantLast(a, b))
    return *limit == 0 && !std::signbit(*limit) ? select(a <= b, b, a) : atLeast(a, b);
  Lanes larger = atLeast(a, b).bits() & atLeast(b, a).bits();
  return (larger | resizeSigned(eitherIsNaN(a, b), a.width())).asFloat();
}

Lanes minimum(Lanes a, Lanes b) {
  if (std::optional<double> limit = constantLast(a, b))
    return *limit == 0 && std::signbit(*limit) ? select(a >= b, b, a) : atMost(a, b);
  // Setting more bits keeps a NaN a NaN.
  return (atMost(a, b).bits() | atMost(b, a).bits()).asFloat();
}

Lanes maximumNumber(Lanes a, Lanes b) { return maximum(unlessNaN(a, b), unlessNaN(b, a)); }
Lanes minimumNumber(Lanes a, Lanes b) { return minimum(unlessNaN(a, b), unlessNaN(b, a)); }
Lanes clamp(Lanes x, Lanes low, Lanes high) { return maximum(minimum(x, high), low); }

} // namespace fusec::numerics
