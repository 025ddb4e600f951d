#include "passes/math/NarrowFloats.h"

using namespace mlir;

namespace fusec::numerics {
namespace {

/// How many more fraction bits f32 has than f16, and its exponent bias less theirs, in position.
constexpr int kHalfShift = 13;
constexpr int kHalfRebias = (127 - 15) << 23;
constexpr int kHalfInfinity = 0x7c00;

/// Shifts right, rounding to nearest with ties to even.
Lanes roundOff(Lanes bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

Lanes widenHalf(Lanes bits) {
  Lanes magnitude = bits & 0x7fff;
  Lanes normal = (magnitude << kHalfShift) + kHalfRebias;
  normal = select(magnitude >= kHalfInfinity, normal + kHalfRebias, normal);
  Lanes subnormal = magnitude.cast<arith::SIToFPOp>(bits.emitter().getF32Type()) * 0x1p-24;
  return flipSign(select(magnitude < 0x400, subnormal, normal.asFloat()), bits << 16);
}

Lanes narrowToHalf(Lanes x) {
  Lanes a = abs(x);
  Lanes normal = atMost(roundOff(a.bits() - kHalfRebias, kHalfShift), kHalfInfinity);
  // Above 1/2, floats are as far apart as the subnormals of f16, so the addition rounds.
  Lanes subnormal = (a + 0.5).bits() & 0x7ff;
  Lanes magnitude = select(isNaN(x), 0x7e00, select(a < 0x1p-14, subnormal, normal));
  return magnitude | ((x.bits() >> 16) & 0x8000);
}

/// An f64 as an f32 whose last bit is set if any were dropped, so that it can be rounded again.
Lanes truncateToOdd(Lanes x) {
  Lanes nearest = x.cast<arith::TruncFOp>(x.emitter().getF32Type());
  Lanes back = nearest.cast<arith::ExtFOp>(x.element());
  Lanes towardZero = nearest.bits() - resize(abs(back) > abs(x), 32);
  return (towardZero | resize(back != x, 32)).asFloat();
}

} // namespace

Lanes widen(Lanes bits, Type format) {
  Emitter &emitter = bits.emitter();
  // Constants stay constants, since several formulas are shorter for them.
  if (std::optional<APInt> constant = bits.constantInteger()) {
    APFloat value(cast<FloatType>(format).getFloatSemantics(), *constant);
    uint64_t wide = APFloat(value.convertToFloat()).bitcastToAPInt().getZExtValue();
    return {emitter, emitter.constant(bits.typeWith(emitter.getF32Type()), wide)};
  }
  if (format.isBF16())
    return (resize(bits, 32) << 16).asFloat();
  if (bits.features().halfConversion)
    return bits.cast<arith::BitcastOp>(format).cast<arith::ExtFOp>(emitter.getF32Type());
  return widenHalf(resize(bits, 32));
}

Lanes roundAsBf16(Lanes x, bool hasShortPayload) {
  if (x.width() == 64)
    x = truncateToOdd(x);
  // Adding a half rounds ties up, so an even number with a tie or with nothing to drop is spared.
  // With mask registers that is two instructions.
  Lanes bits = x.bits();
  Lanes rounded = bits + select((bits & 0x17fff) == 0, bits.like(0), 0x8000);
  // Rounding could carry a NaN's payload into its exponent, or leave none of it.
  return hasShortPayload ? rounded : rounded | resizeSigned(isNaN(x), 32);
}

Lanes narrow(Lanes x, Type format) {
  if (format.isBF16())
    return resize(roundAsBf16(x, false) >> 16, 16);
  if (x.width() == 64)
    x = truncateToOdd(x);
  if (x.features().halfConversion)
    return x.cast<arith::TruncFOp>(format).bits();
  return resize(narrowToHalf(x), 16);
}

Lanes integerForNarrowing(Lanes integer, bool isSigned) {
  Emitter &emitter = integer.emitter();
  if (integer.width() > 53) {
    // Where f64 would round, fold the last 11 bits into the one above them.
    constexpr int64_t kExact = int64_t{1} << 53;
    Lanes fits =
        isSigned ? unsignedLess(integer + kExact, 2 * kExact) : unsignedLess(integer, kExact);
    integer = select(fits, integer, (integer | ((integer & 0x7ff) + 0x7ff)) & ~0x7ff);
  }
  Type wide = integer.width() <= 24 ? emitter.getF32Type() : emitter.getF64Type();
  return isSigned ? integer.cast<arith::SIToFPOp>(wide) : integer.cast<arith::UIToFPOp>(wide);
}

} // namespace fusec::numerics
