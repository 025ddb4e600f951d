// Functions of two floats for which the plain formula goes wrong at the edges.
#include "passes/composites/Expansion.h"

#include <limits>

using namespace mlir;

namespace fusec::composites {
namespace {

/// Python's `x // y`. `floor(x / y)` is one too high where the quotient rounds up to a whole
/// number.
Values floorDivide(Expansion &b) {
  Value x = b.wideOperand(0);
  Value y = b.wideOperand(1);
  Value rest = b.make<arith::RemFOp>(x, y);
  Value wrongSide = b.make<arith::SelectOp>(b.less(y, 0.0), b.less(0.0, rest), b.less(rest, 0.0));
  Value truncated = b.divide(b.subtract(x, rest), y);
  Value nearlyWhole = b.select(wrongSide, b.subtract(truncated, 1.0), truncated);
  Value below = b.make<math::FloorOp>(nearlyWhole);
  Value whole = b.select(b.less(0.5, b.subtract(nearlyWhole, below)), b.add(below, 1.0), below);

  Value quotient = b.divide(x, y);
  Value withSign = b.make<math::CopySignOp>(whole, quotient);
  return {b.narrow(b.select(b.equal(y, 0.0), quotient, withSign))};
}

/// Squares only a ratio of at most 1, so that nothing overflows.
Values hypot(Expansion &b) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Value x = b.make<math::AbsFOp>(b.wideOperand(0));
  Value y = b.make<math::AbsFOp>(b.wideOperand(1));
  Value larger = b.maximum(x, y);
  Value ratio = b.divide(b.minimum(x, y), larger);
  Value length = b.multiply(larger, b.make<math::SqrtOp>(b.add(b.multiply(ratio, ratio), 1.0)));
  // An infinite side wins even over NaN.
  Value isInfinite = b.make<arith::OrIOp>(b.equal(x, kInfinity), b.equal(y, kInfinity));
  return {b.narrow(b.select(isInfinite, kInfinity, b.select(b.equal(larger, 0.0), 0.0, length)))};
}

constexpr Composite kComposites[] = {{"floor_divide", 2, 2, floorDivide}, {"hypot", 2, 2, hypot}};

} // namespace

ArrayRef<Composite> arithmeticComposites() { return kComposites; }

} // namespace fusec::composites
