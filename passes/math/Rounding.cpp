// Rounding to whole numbers. Where the target has no instruction, LLVM would call libm.
#include "passes/math/Functions.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;

namespace fusec::numerics {

Lanes roundEven(Lanes x) {
  if (x.features().rounding)
    return x.apply<math::RoundEvenOp>();
  // From here on all floats are whole, so adding this rounds.
  double whole = std::ldexp(1, x.fractionBits());
  Lanes a = abs(x);
  return select(a < whole, copySign(a + whole - whole, x), x);
}

Lanes floor(Lanes x) {
  if (x.features().rounding)
    return x.apply<math::FloorOp>();
  Lanes nearest = roundEven(x);
  return nearest - select(nearest > x, x.like(1), 0);
}

Lanes ceil(Lanes x) { return x.features().rounding ? x.apply<math::CeilOp>() : -floor(-x); }

Lanes trunc(Lanes x) {
  return x.features().rounding ? x.apply<math::TruncOp>() : copySign(floor(abs(x)), x);
}

Lanes round(Lanes x) {
  // Adding 1/2 itself would carry the float just below 1/2 up to 1.
  double belowHalf = 0.5 - std::ldexp(1, -x.fractionBits() - 2);
  return copySign(floor(abs(x) + belowHalf), x);
}

} // namespace fusec::numerics
