// Steps that lose nothing: taking f32 and f64 apart, and keeping what a rounding drops.
#pragma once

#include "passes/math/Lanes.h"

namespace fusec::numerics {

/// The number high + low, where low is about an ulp of high at most: twice the precision.
struct Pair {
  Lanes high, low;

  Lanes rounded() const { return high + low; }
};

/// The first two parts of a constant, with the type of `model`.
Pair pairLike(Lanes model, const Table &parts);

/// All of these are exact unless something overflows or a product underflows.
Pair exactSum(Lanes a, Lanes b);
/// Shorter, for an `a` that is a multiple of the ulp of `b`, as it is when |a| >= |b|.
Pair exactOrderedSum(Lanes a, Lanes b);
Pair exactProduct(Lanes a, Lanes b);
/// c - a * b, for a `c` so near the product that the format holds the difference.
Lanes exactResidual(Lanes c, Lanes a, Lanes b);

/// These round, at about twice the precision.
Pair operator+(Pair a, Pair b);
Pair operator*(Pair a, Pair b);

/// Of the two floats around `x`, whose high part is the nearer, the one whose last bit is set; or
/// `x` itself if it is a float. Rounding that to two bits fewer is the same as rounding `x` once.
Lanes roundToOdd(Pair x);
/// The float next to `x`, which is not zero, on the side that the sign of `direction` gives.
Lanes nextToward(Lanes x, Lanes direction);

/// A whole number, in two forms.
struct Whole {
  Lanes asFloat;
  /// Its low `fractionBits - 1` bits hold the number plus an offset. The rest are noise.
  Lanes lowBits;
};

/// The whole number nearest to x * factor, which must be below 2^(fractionBits - 2) in magnitude.
Whole nearestWhole(Lanes x, double factor, int offset);

/// significand * 2^exponent.
struct Normalized {
  Lanes significand, exponent;
};

/// Splits a positive, finite `x`, subnormal or not, with the significand in [low, 2 * low).
Normalized normalize(Lanes x, double low = 1);

/// 2^n, from n + bias in the low bits of an integer. The result must be normal.
Lanes powerOfTwo(Lanes biased);
/// x * 2^n, from n + 2 * bias in the low bits of an integer. Rounds once if `x` is near 1, however
/// far the result is outside the normal range. |n| must be below 2 * bias - 4.
Lanes scale(Lanes x, Lanes twiceBiased);

} // namespace fusec::numerics
