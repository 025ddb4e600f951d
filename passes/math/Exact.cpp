#include "passes/math/Exact.h"

#include <cmath>

namespace fusec::numerics {
namespace {

/// Veltkamp's split: two halves so short that the product of any two is exact.
Pair halves(Lanes x) {
  Lanes spread = x * x.pick(0x1p12 + 1, 0x1p27 + 1);
  Lanes high = spread - (spread - x);
  return {high, x - high};
}

} // namespace

Pair pairLike(Lanes model, const Table &parts) {
  return {model.like(model.pick(parts)[0]), model.like(model.pick(parts)[1])};
}

Pair exactSum(Lanes a, Lanes b) {
  Lanes sum = a + b;
  Lanes fromB = sum - a;
  return {sum, (a - (sum - fromB)) + (b - fromB)};
}

Pair exactOrderedSum(Lanes a, Lanes b) {
  Lanes sum = a + b;
  return {sum, b - (sum - a)};
}

Pair exactProduct(Lanes a, Lanes b) {
  Lanes product = a * b;
  if (a.features().fusedMultiplyAdd)
    return {product, mulAdd(a, b, -product)};
  Pair x = halves(a);
  Pair y = halves(b);
  return {product, x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low};
}

Lanes exactResidual(Lanes c, Lanes a, Lanes b) {
  if (a.features().fusedMultiplyAdd)
    return mulAdd(-a, b, c);
  Pair product = exactProduct(a, b);
  return c - product.high - product.low;
}

Pair operator+(Pair a, Pair b) {
  Pair sum = exactSum(a.high, b.high);
  return exactOrderedSum(sum.high, sum.low + (a.low + b.low));
}

Pair operator*(Pair a, Pair b) {
  Pair product = exactProduct(a.high, b.high);
  return {product.high, mulAdd(a.high, b.low, mulAdd(a.low, b.high, product.low))};
}

Lanes nextToward(Lanes x, Lanes direction) {
  Lanes bits = x.bits();
  return select((bits ^ direction.bits()) < 0, bits - 1, bits + 1).asFloat();
}

Lanes roundToOdd(Pair x) {
  // The low part of an infinity is NaN, which this comparison rejects.
  Lanes inexact = abs(x.low) > 0;
  return select(inexact & ((x.high.bits() & 1) == 0), nextToward(x.high, x.low), x.high);
}

Whole nearestWhole(Lanes x, double factor, int offset) {
  // Floats this large are 1 apart, so the addition does the rounding.
  double shifter = std::ldexp(1.5, x.fractionBits()) + offset;
  Lanes shifted = mulAdd(x, factor, shifter);
  return {shifted - shifter, shifted.bits()};
}

Normalized normalize(Lanes x, double low) {
  int fractionBits = x.fractionBits();
  Lanes subnormal = x < std::ldexp(1, 1 - x.bias());
  Lanes bits = select(subnormal, x * std::ldexp(1, fractionBits), x).bits();
  Lanes lowBits = x.like(low).bits();
  Lanes distance = bits - lowBits;
  return {((distance & ((int64_t{1} << fractionBits) - 1)) + lowBits).asFloat(),
          shiftRightSigned(distance, fractionBits) - select(subnormal, bits.like(fractionBits), 0)};
}

Lanes powerOfTwo(Lanes biased) { return (biased << biased.fractionBits()).asFloat(); }

Lanes scale(Lanes x, Lanes twiceBiased) {
  Lanes half = twiceBiased >> 1;
  return x * powerOfTwo(half) * powerOfTwo(twiceBiased - half);
}

} // namespace fusec::numerics
