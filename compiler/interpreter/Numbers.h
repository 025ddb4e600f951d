// The interpreter's numbers. Each comes with the set of values that compiled code may give for it.
#pragma once

#include "runtime/memory/Tensor.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace fusec::reference {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// An IEEE 754 binary format.
struct FloatFormat {
  /// The gap between 1 and the next value.
  double epsilon;
  double smallestNormal;
  double largest;

  /// The gap between neighbouring values around `x`.
  double ulp(double x) const;
};

const FloatFormat &formatOf(DType type);
/// The format in which sums and elementary functions are computed: at least f32.
const FloatFormat &workingFormatOf(DType type);

/// Rounds once, to nearest and to even.
double roundTo(DType type, double x);
double roundTo(DType type, long double x);

/// `a < b`, where -0 is less than +0.
template <typename T>
bool precedes(T a, T b) {
  return a < b || (a == b && std::signbit(a) && !std::signbit(b));
}

/// IEEE 754's maximum and minimum: they pass on NaN, and order -0 before +0.
inline double maximum(double a, double b) { return std::isnan(b) || precedes(a, b) ? b : a; }
inline double minimum(double a, double b) { return std::isnan(b) || precedes(b, a) ? b : a; }

/// A float of any type. Code that keeps the numeric contract gives a value in [lower, upper], where
/// -0 is less than +0. For NaN all three are NaN. The whole line stands for anything, NaN too.
struct Real {
  /// What correct rounding of every op gives.
  double value = 0;
  double lower = 0;
  double upper = 0;

  static Real exactly(double x) { return {x, x, x}; }
  static Real unknown(double x) { return {x, -kInfinity, kInfinity}; }

  bool isExact() const { return !precedes(lower, upper); }
  bool isKnown() const { return lower != -kInfinity || upper != kInfinity; }
  bool admits(double x) const;
  /// How far the value may be off. Infinite if the bounds are, unless they are equal.
  double radius() const;
};

/// An integer of any width, sign-extended, so that a true `i1` is -1. It is unknown if it depends
/// on the side of a jump on which an inexact float falls.
struct Integer {
  int64_t value = 0;
  bool known = true;
};

unsigned bitWidth(DType type);
/// Whether two types differ at most in signedness.
bool sameElements(DType a, DType b);
/// The low `width` bits of `x`.
int64_t signExtend(uint64_t x, unsigned width);
uint64_t zeroExtend(uint64_t x, unsigned width);

/// A float and its bits. `toBits` takes a value that the type holds.
uint64_t toBits(DType type, double x);
double fromBits(DType type, uint64_t bits);

/// `offset` counts elements from `tensor.data`.
double loadFloat(const Tensor &tensor, int64_t offset);
int64_t loadInteger(const Tensor &tensor, int64_t offset);
void storeFloat(const Tensor &tensor, int64_t offset, double x);
/// Keeps the low bits. On a float tensor, it sets the element's bits.
void storeInteger(const Tensor &tensor, int64_t offset, uint64_t x);

/// What an op does with the error that the numeric contract allows it.
class Freedom {
public:
  /// Gives bounds.
  Freedom() = default;
  /// Gives no bounds, but commits a pseudo-random error of a few times the usual size. The
  /// directions 1 and -1 commit opposite errors.
  Freedom(int direction, uint64_t seed) : direction(direction), seed(seed) {}

  /// The result, before rounding, of an op on one element.
  struct Outcome {
    long double value;
    long double lower;
    long double upper;
    /// The error that ordinary code makes on ordinary data.
    long double usualError;
  };
  Real settle(DType type, int64_t position, const Outcome &outcome) const;

private:
  int direction = 0;
  uint64_t seed = 0;
};

} // namespace fusec::reference
