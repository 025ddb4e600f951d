// |x| = n pi/2 + r, with r within about pi/4 of zero. Then n mod 4 picks the sine or the cosine of
// r, and the sign.
#include "passes/math/Branches.h"
#include "passes/math/Coefficients.h"
#include "passes/math/Functions.h"

#include <bit>
#include <cmath>
#include <numbers>

using namespace mlir;

namespace fusec::numerics {
namespace {

/// Cody and Waite's reduction: subtracts n pi/2 in three parts. Returns r and n.
State reduceModerate(Lanes a) {
  Whole n = nearestWhole(a, 2 / std::numbers::pi, 0);
  ArrayRef<double> halfPi = a.pick(kHalfPi);
  Lanes first = exactResidual(a, n.asFloat, a.like(halfPi[0]));
  Pair product = exactProduct(n.asFloat, a.like(-halfPi[1]));
  Pair second = exactOrderedSum(first, product.high);
  return {second.high + mulAdd(n.asFloat, -halfPi[2], second.low + product.low), n.lowBits};
}

/// Three words of 2/pi, from `start` bits after the start of a word of zeros that precedes it.
/// They are picked by selects, halving the candidates each time, so there is no table in memory.
State wordsOfTwoOverPi(Lanes start) {
  int width = start.width();
  State words;
  if (width == 64)
    for (uint64_t word : kTwoOverPi)
      words.push_back(start.like(word));
  else
    for (int i = 1; i <= 8; ++i)
      words.push_back(start.like(kTwoOverPi[i / 2] >> (i % 2 ? 0 : 32)));

  for (size_t step = std::bit_floor(words.size() - 4); step > 0; step /= 2) {
    Lanes skip = (start & (step * width)) != 0;
    for (size_t i = 0; i < step + 3 && i + step < words.size(); ++i)
      words[i] = select(skip, words[i + step], words[i]);
  }
  Lanes left = start & (width - 1);
  Lanes right = (width - 1) - left;
  auto shifted = [&](int i) { return (words[i] << left) | (words[i + 1] >> 1 >> right); };
  return {shifted(0), shifted(1), shifted(2)};
}

/// Payne and Hanek's reduction: multiplies the significand, as an integer, by just those bits of
/// 2/pi that matter to the product modulo 4. Returns r and n.
State reduceHuge(Lanes a) {
  int width = a.width();
  int64_t hiddenBit = int64_t{1} << a.fractionBits();
  Lanes significand = (a.bits() & (hiddenBit - 1)) | hiddenBit;
  Lanes exponent = (a.bits() >> a.fractionBits()) - (a.bias() + a.fractionBits());
  State words = wordsOfTwoOverPi(exponent + (width - 2));

  // The top two words of the product: two bits of n, and then the fraction.
  Emitter &emitter = a.emitter();
  auto second = arith::MulUIExtendedOp::create(emitter, significand.value(), words[1].value());
  auto third = arith::MulUIExtendedOp::create(emitter, significand.value(), words[2].value());
  Lanes carried(emitter, third.getHigh());
  Lanes low = Lanes(emitter, second.getLow()) + carried;
  Lanes high = significand * words[0] + Lanes(emitter, second.getHigh()) +
               resize(unsignedLess(low, carried), width);

  // Read as signed, each word takes from the one above, and the fraction is in [-1/2, 1/2].
  high = high + (low >> (width - 1));
  Lanes n = (high + (int64_t{1} << (width - 3))) >> (width - 2);
  high = high - (n << (width - 2));
  auto toFloat = [&](Lanes word, int shift) {
    return word.cast<arith::SIToFPOp>(a.element()) * std::ldexp(1, shift);
  };
  Pair fraction =
      exactOrderedSum(toFloat(high & ~0xfff, 2 - width), toFloat(high & 0xfff, 2 - width));
  fraction = exactOrderedSum(fraction.high, fraction.low + toFloat(low, 2 - 2 * width));
  return {(fraction * pairLike(a, kHalfPi)).rounded(), n};
}

/// The sine and cosine of r, and what it takes to put them together.
class Angle {
public:
  static Angle of(Lanes x) {
    Lanes a = abs(x);
    State reduced = selectRarely((a > a.pick(0x1p18, 0x1p30)) & (a < HUGE_VAL),
                                 [&] { return reduceHuge(a); }, reduceModerate(a));
    return {x, reduced[0], reduced[1]};
  }

  Lanes sin() const { return flipSign(select(isOdd, cosine, sine), toSign(n, 1) ^ x.bits()); }
  Lanes cos() const { return flipSign(select(isOdd, sine, cosine), toSign(n + 1, 1)); }
  Lanes tan() const {
    return flipSign(select(isOdd, cosine, sine) / select(isOdd, sine, cosine),
                    toSign(n, 0) ^ x.bits());
  }

private:
  Angle(Lanes x, Lanes r, Lanes n)
      : x(x), n(n), isOdd((n & 1) != 0), sine(oddSeries(r, kSin)), cosine(reducedCos(r * r)) {}

  static Lanes reducedCos(Lanes square) { return mulAdd(polynomial(square, kCos), square, 1); }
  static Lanes toSign(Lanes word, int bit) { return word << (word.width() - 1 - bit); }

  Lanes x, n, isOdd, sine, cosine;
};

} // namespace

Lanes sin(Lanes x) { return Angle::of(x).sin(); }
Lanes cos(Lanes x) { return Angle::of(x).cos(); }
Lanes tan(Lanes x) { return Angle::of(x).tan(); }

std::pair<Lanes, Lanes> sinCos(Lanes x) {
  Angle angle = Angle::of(x);
  return {angle.sin(), angle.cos()};
}

} // namespace fusec::numerics
