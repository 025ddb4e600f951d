#include "passes/math/Integers.h"

#include "passes/math/Branches.h"

#include <cmath>

using namespace mlir;

namespace fusec::numerics {
namespace {

uint64_t signBit(int width) { return uint64_t{1} << (width - 1); }

/// `b`, with 1 where dividing by it would trap. For the overflow that gives the wrapped quotient.
Lanes safeDivisor(Lanes a, Lanes b, bool isSigned) {
  std::optional<APInt> constant = b.constantInteger();
  if (constant && !constant->isZero() && !(isSigned && constant->isAllOnes()))
    return b;
  Lanes traps = b == 0;
  if (isSigned)
    traps = traps | ((b == -1) & (a == signBit(a.width())));
  return select(traps, 1, b);
}

template <typename DivideOp, typename ToFloatOp, typename FromFloatOp>
Lanes divide(Lanes a, Lanes b, bool isSigned) {
  // The only divisor of one bit leaves `a` as it is.
  if (a.width() == 1)
    return a;
  b = safeDivisor(a, b, isSigned);
  // Processors have no vector division of integers. LLVM multiplies for a constant divisor, and
  // for others a float with spare digits is exact.
  if (!a.isVector() || a.width() > 32 || b.constantInteger())
    return a.apply<DivideOp>(b);
  Type wide = a.width() <= 16 ? a.emitter().getF32Type() : a.emitter().getF64Type();
  Lanes quotient = a.cast<ToFloatOp>(wide) / b.cast<ToFloatOp>(wide);
  return quotient.cast<FromFloatOp>(a.element());
}

bool isValidShift(Lanes count) {
  std::optional<APInt> constant = count.constantInteger();
  return constant && constant->ult(count.width());
}

Lanes zeroIfShiftedOut(Lanes shifted, Lanes count) {
  return isValidShift(count) ? shifted : select(unsignedLess(count, count.width()), shifted, 0);
}

/// Converts `x` clamped to [lowest, 2^valueBits - 1].
template <typename ConvertOp>
Lanes saturate(Lanes x, Type to, double lowest, int valueBits) {
  double limit = std::ldexp(1, valueBits);
  Lanes clamped = atLeast(select(isNaN(x), 0, x), lowest);
  if (valueBits <= x.fractionBits())
    return atMost(clamped, limit - 1).cast<ConvertOp>(to);
  // The float cannot hold the largest integer.
  return select(x >= limit, llvm::maskTrailingOnes<uint64_t>(valueBits),
                clamped.cast<ConvertOp>(to));
}

} // namespace

Lanes divideSigned(Lanes a, Lanes b) {
  return divide<arith::DivSIOp, arith::SIToFPOp, arith::FPToSIOp>(a, b, /*isSigned=*/true);
}

Lanes divideUnsigned(Lanes a, Lanes b) {
  return divide<arith::DivUIOp, arith::UIToFPOp, arith::FPToUIOp>(a, b, /*isSigned=*/false);
}

Lanes remainderSigned(Lanes a, Lanes b) { return a - divideSigned(a, b) * b; }
Lanes remainderUnsigned(Lanes a, Lanes b) { return a - divideUnsigned(a, b) * b; }

Lanes floorDivideSigned(Lanes a, Lanes b) {
  Lanes quotient = divideSigned(a, b);
  return select((quotient * b != a) & ((a ^ b) < 0), quotient - 1, quotient);
}

Lanes ceilDivideSigned(Lanes a, Lanes b) {
  Lanes quotient = divideSigned(a, b);
  return select((quotient * b != a) & ((a ^ b) >= 0), quotient + 1, quotient);
}

Lanes ceilDivideUnsigned(Lanes a, Lanes b) {
  Lanes quotient = divideUnsigned(a, b);
  return select(quotient * b != a, quotient + 1, quotient);
}

Lanes guardedShiftLeft(Lanes a, Lanes count) { return zeroIfShiftedOut(a << count, count); }
Lanes guardedShiftRight(Lanes a, Lanes count) { return zeroIfShiftedOut(a >> count, count); }

Lanes guardedShiftRightSigned(Lanes a, Lanes count) {
  if (!isValidShift(count))
    count = count.apply<arith::MinUIOp>(count.like(a.width() - 1));
  return shiftRightSigned(a, count);
}

Lanes integerPower(Lanes base, Lanes exponent) {
  if (base.width() == 1)
    return base | ~exponent;
  // Squares and multiplies, one bit of the exponent at a time.
  if (std::optional<APInt> constant = exponent.constantInteger();
      constant && constant->isNonNegative()) {
    Lanes result = base.like(1);
    for (unsigned bit = constant->getActiveBits(); bit-- > 0;)
      result = (*constant)[bit] ? result * result * base : result * result;
    return result;
  }
  auto hasBitsLeft = [](const State &state) { return state[2] != 0; };
  auto step = [](const State &state) -> State {
    Lanes result = state[0];
    Lanes square = state[1];
    Lanes bits = state[2];
    return {select((bits & 1) != 0, result * square, result), square * square, bits >> 1};
  };
  // Only 1 and -1 have whole reciprocals, and their powers depend on the last bit alone.
  Lanes isNegative = exponent < 0;
  Lanes vanishes = isNegative & (base != 1) & (base != -1);
  State start = {select(vanishes, base.like(0), 1), base,
                 select(isNegative, exponent & 1, exponent)};
  return repeatWhileAnyLane(start, hasBitsLeft, step)[0];
}

Lanes saturateToSigned(Lanes x, Type to) {
  int valueBits = static_cast<int>(to.getIntOrFloatBitWidth()) - 1;
  return saturate<arith::FPToSIOp>(x, to, -std::ldexp(1, valueBits), valueBits);
}

Lanes saturateToUnsigned(Lanes x, Type to) {
  return saturate<arith::FPToUIOp>(x, to, 0, static_cast<int>(to.getIntOrFloatBitWidth()));
}

} // namespace fusec::numerics
