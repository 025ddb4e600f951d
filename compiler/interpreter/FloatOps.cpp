// Elementwise ops that take or give floats.
//
// Rounding is monotone, and nearly every op is monotone in each operand on either side of zero. So
// the bounds of a result are the op itself, applied at the corners of its operands' bounds. Exact
// operands have one corner, and then an exact op must give the very same bits.

#include "compiler/interpreter/Ops.h"
#include "runtime/support/Error.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringMap.h"

#include <algorithm>
#include <array>
#include <cmath>

using namespace mlir;

namespace fusec::reference {
namespace {

constexpr double kElementaryUlps = 4;

/// An op with fewer operands has exact zeros for the rest.
using Reals = std::array<Real, 3>;

Reals realsAt(ArrayRef<Bounded> operands, int64_t position) {
  Reals reals;
  for (size_t i = 0; i < operands.size(); ++i)
    reals[i] = operands[i].real(position);
  return reals;
}

/// The points at which a function of an operand has its extremes.
struct Corners {
  explicit Corners(const Real &x) : points{x.lower, x.upper, -0.0, 0.0} {
    if (!x.isExact())
      count = std::signbit(x.lower) == std::signbit(x.upper) ? 2 : 4;
  }
  const double *begin() const { return points.data(); }
  const double *end() const { return points.data() + count; }

  std::array<double, 4> points;
  size_t count = 1;
};

/// The results of a function over all that its operands may be.
template <typename T>
struct Image {
  T value;
  T lower = value;
  T upper = value;
  /// False if it holds both NaN and numbers.
  bool known = true;

  void include(T y) {
    known &= std::isnan(y) == std::isnan(value);
    if (precedes(y, lower))
      lower = y;
    if (precedes(upper, y))
      upper = y;
  }
};

template <typename Function>
auto imageOf(const Reals &x, Function function) {
  Image<decltype(function(0.0, 0.0, 0.0))> image{function(x[0].value, x[1].value, x[2].value)};
  if (x[0].isExact() && x[1].isExact() && x[2].isExact())
    return image;
  image.known = x[0].isKnown() && x[1].isKnown() && x[2].isKnown();
  if (image.known)
    for (double a : Corners(x[0]))
      for (double b : Corners(x[1]))
        for (double c : Corners(x[2]))
          image.include(function(a, b, c));
  return image;
}

Real rounded(DType type, const Image<double> &image) {
  double value = roundTo(type, image.value);
  if (!image.known)
    return Real::unknown(value);
  return {value, roundTo(type, image.lower), roundTo(type, image.upper)};
}

/// `chosen`, where compiled code may as well give `other`.
Real either(const Real &chosen, const Real &other) {
  Image<double> image{chosen.value, chosen.lower, chosen.upper, chosen.isKnown()};
  image.include(other.lower);
  image.include(other.upper);
  return rounded(DType::F64, image);
}

// Exact ops.

/// Computes in double. For + - * / and sqrt, rounding that to a narrower type is the same as
/// rounding once, since a double has more than twice the digits.
using ExactFunction = double (*)(double, double, double);

/// `a * b + c` for types whose product a double holds. The sum is rounded to odd, which a second
/// rounding cannot mistake for a tie.
double narrowFma(double a, double b, double c) {
  double product = a * b;
  double sum = product + c;
  double part = sum - product;
  double lost = (product - (sum - part)) + (c - part);
  if (!std::isfinite(sum) || lost == 0 || std::bit_cast<uint64_t>(sum) % 2)
    return sum;
  return std::nextafter(sum, lost * kInfinity);
}

#define RULE(expression) [](double a, double b, double c) -> double { return (expression); }

ExactFunction findExactFunction(StringRef name, DType type) {
  static const llvm::StringMap<ExactFunction> functions = {
      {"arith.addf", RULE(a + b)},
      {"arith.subf", RULE(a - b)},
      {"arith.mulf", RULE((a) * (b))},
      {"arith.divf", RULE(a / b)},
      {"arith.remf", RULE(std::fmod(a, b))},
      {"arith.negf", RULE(-a)},
      {"arith.maximumf", RULE(maximum(a, b))},
      {"arith.minimumf", RULE(minimum(a, b))},
      {"arith.maxnumf", RULE(maximum(std::isnan(a) ? b : a, std::isnan(b) ? a : b))},
      {"arith.minnumf", RULE(minimum(std::isnan(a) ? b : a, std::isnan(b) ? a : b))},
      {"arith.extf", RULE(a)},
      {"arith.truncf", RULE(a)},
      {"math.absf", RULE(std::abs(a))},
      {"math.copysign", RULE(std::copysign(a, b))},
      {"math.clampf", RULE(maximum(minimum(a, c), b))},
      {"math.fma", RULE(std::fma(a, b, c))},
      {"math.sqrt", RULE(std::sqrt(a))},
      {"math.floor", RULE(std::floor(a))},
      {"math.ceil", RULE(std::ceil(a))},
      {"math.trunc", RULE(std::trunc(a))},
      {"math.round", RULE(std::round(a))},
      {"math.roundeven", RULE(std::nearbyint(a))},
  };
  return name == "math.fma" && type != DType::F64 ? narrowFma : functions.lookup(name);
}

#undef RULE

bool mayBeZero(const Real &x) { return x.lower <= 0 && x.upper >= 0; }

Bounded applyExact(const Elementwise &call, ExactFunction function) {
  bool isRemainder = isa<arith::RemFOp>(call.op);
  bool takesSign = isa<math::CopySignOp>(call.op);
  bool picksEitherZero = isa<arith::MaxNumFOp, arith::MinNumFOp>(call.op);
  return call.map([&](int64_t position) {
    Reals x = realsAt(call.operands, position);
    // The sign of a NaN is not specified.
    if (takesSign && std::isnan(x[1].lower))
      x[1] = {0.0, -0.0, 0.0};
    Image<double> image = imageOf(x, function);
    if (isRemainder)
      image.known &= x[0].isExact() && x[1].isExact();
    if (picksEitherZero && mayBeZero(x[0]) && mayBeZero(x[1])) {
      image.include(-0.0);
      image.include(0.0);
    }
    return rounded(call.resultType, image);
  });
}

// Elementary functions.

struct Elementary {
  enum class Shape : uint8_t {
    Monotone, ///< In each operand, on either side of zero.
    Wave,     ///< No steeper than 1.
    Poles,    ///< Rising between poles that are more than 1 apart.
    Power     ///< Monotone, but a negative base takes only whole exponents.
  };
  double (*narrow)(double, double);
  long double (*wide)(long double, long double);
  Shape shape = Shape::Monotone;
};

#define RULE(expression)                                                                           \
  [](double a, double b) { return (expression); },                                                 \
      [](long double a, long double b) { return (expression); }

const Elementary *findElementary(StringRef name, unsigned resultNumber) {
  using enum Elementary::Shape;
  static const llvm::StringMap<Elementary> functions = {
      {"math.exp", {RULE(std::exp(a))}},        {"math.exp2", {RULE(std::exp2(a))}},
      {"math.expm1", {RULE(std::expm1(a))}},    {"math.log", {RULE(std::log(a))}},
      {"math.log2", {RULE(std::log2(a))}},      {"math.log10", {RULE(std::log10(a))}},
      {"math.log1p", {RULE(std::log1p(a))}},    {"math.rsqrt", {RULE(1 / std::sqrt(a))}},
      {"math.cbrt", {RULE(std::cbrt(a))}},      {"math.powf", {RULE(std::pow(a, b)), Power}},
      {"math.sin", {RULE(std::sin(a)), Wave}},  {"math.cos", {RULE(std::cos(a)), Wave}},
      {"math.tan", {RULE(std::tan(a)), Poles}}, {"math.asin", {RULE(std::asin(a))}},
      {"math.acos", {RULE(std::acos(a))}},      {"math.atan", {RULE(std::atan(a))}},
      {"math.atan2", {RULE(std::atan2(a, b))}}, {"math.sinh", {RULE(std::sinh(a))}},
      {"math.cosh", {RULE(std::cosh(a))}},      {"math.tanh", {RULE(std::tanh(a))}},
      {"math.asinh", {RULE(std::asinh(a))}},    {"math.acosh", {RULE(std::acosh(a))}},
      {"math.atanh", {RULE(std::atanh(a))}},    {"math.erf", {RULE(std::erf(a))}},
      {"math.erfc", {RULE(std::erfc(a))}},
  };
  if (name == "math.sincos")
    name = resultNumber == 0 ? "math.sin" : "math.cos";
  auto found = functions.find(name);
  return found == functions.end() ? nullptr : &found->second;
}

#undef RULE

/// Adds an elementary function's own error, which never changes a result's sign.
Real allowError(const Elementwise &call, int64_t position, const Image<long double> &image) {
  if (!image.known)
    return Real::unknown(roundTo(call.resultType, image.value));
  const FloatFormat &format = workingFormatOf(call.resultType);
  auto error = [&](long double y) { return kElementaryUlps * format.ulp(static_cast<double>(y)); };
  auto move = [](long double y, double step) {
    return std::signbit(y + step) == std::signbit(y) ? y + step : y * 0;
  };
  if (std::isnan(image.value))
    return Real::exactly(NAN);
  return call.freedom.settle(call.resultType, position,
                             {image.value, move(image.lower, -error(image.lower)),
                              move(image.upper, error(image.upper)), error(image.value)});
}

Bounded applyElementary(const Elementwise &call, const Elementary &elementary) {
  auto function = [&](double a, double b, double) -> long double {
    return call.resultType == DType::F64 ? elementary.wide(a, b) : elementary.narrow(a, b);
  };
  return call.map([&](int64_t position) {
    Reals x = realsAt(call.operands, position);
    Image<long double> image = imageOf(x, function);
    double radius = x[0].radius();
    if (elementary.shape == Elementary::Shape::Wave && radius > 0) {
      image.include(std::max(image.value - radius, -1.0L));
      image.include(std::min(image.value + radius, 1.0L));
      image.known &= std::isfinite(radius);
    } else if (elementary.shape == Elementary::Shape::Poles && radius > 0) {
      image.known &= radius < 0.5 && function(x[0].lower, 0, 0) <= function(x[0].upper, 0, 0);
    } else if (elementary.shape == Elementary::Shape::Power) {
      image.known &= x[1].isExact() || !std::signbit(x[0].lower);
    }
    return allowError(call, position, image);
  });
}

Bounded applyIntegerPower(const Elementwise &call) {
  return call.map([&](int64_t position) {
    Integer exponent = call.operands[1].integer(position);
    auto image = imageOf({call.operands[0].real(position)}, [&](long double a, double, double) {
      // glibc gets pow(-inf, -2^63) wrong, so the sign is put on afterwards.
      long double magnitude = std::pow(std::abs(a), static_cast<long double>(exponent.value));
      return exponent.value % 2 == 0 ? magnitude : std::copysign(magnitude, a);
    });
    image.known &= exponent.known;
    return allowError(call, position, image);
  });
}

// Between floats and integers.

/// How two floats relate, as bits, so that a set of relations is a mask.
enum Relation : uint8_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

unsigned relationsAccepted(arith::CmpFPredicate predicate) {
  using enum arith::CmpFPredicate;
  auto bit = [&](Relation relation, std::initializer_list<arith::CmpFPredicate> accepting) {
    return predicate == AlwaysTrue || llvm::is_contained(accepting, predicate) ? relation : 0U;
  };
  return bit(Less, {OLT, OLE, ONE, ORD, ULT, ULE, UNE}) |
         bit(Equal, {OEQ, OLE, OGE, ORD, UEQ, ULE, UGE}) |
         bit(Greater, {OGT, OGE, ONE, ORD, UGT, UGE, UNE}) |
         bit(Unordered, {UEQ, UGT, UGE, ULT, ULE, UNE, UNO});
}

unsigned relationsPossible(const Real &a, const Real &b) {
  if (std::isnan(a.lower) || std::isnan(b.lower))
    return Unordered;
  return (a.lower < b.upper ? Less : 0U) | (a.upper > b.lower ? Greater : 0U) |
         (a.lower <= b.upper && b.lower <= a.upper ? Equal : 0U) |
         (a.isKnown() && b.isKnown() ? 0U : Unordered);
}

Bounded applyComparison(const Elementwise &call, arith::CmpFPredicate predicate) {
  unsigned accepted = relationsAccepted(predicate);
  return call.map([&](int64_t position) {
    Reals x = realsAt(call.operands, position);
    unsigned actual = relationsPossible(Real::exactly(x[0].value), Real::exactly(x[1].value));
    unsigned possible = relationsPossible(x[0], x[1]);
    return Integer{(actual & accepted) ? 1 : 0, !(possible & accepted) || !(possible & ~accepted)};
  });
}

/// For a step function, which is constant between two points at which it is equal.
Bounded applySteps(const Elementwise &call, llvm::function_ref<int64_t(double)> function) {
  return call.map([&](int64_t position) {
    Real x = call.operands[0].real(position);
    int64_t value = function(x.value);
    return Integer{value, x.isKnown() && llvm::all_of(Corners(x), [&](double corner) {
                            return function(corner) == value;
                          })};
  });
}

Bounded applyToInteger(const Elementwise &call, bool isSigned) {
  long double span = std::ldexp(1.0L, static_cast<int>(bitWidth(call.resultType)));
  long double least = isSigned ? -span / 2 : 0;
  return applySteps(call, [&](double x) -> int64_t {
    long double clamped = std::isnan(x) ? 0 : std::clamp<long double>(x, least, least + span - 1);
    return static_cast<int64_t>(isSigned ? static_cast<int64_t>(clamped)
                                         : static_cast<uint64_t>(clamped));
  });
}

Bounded applyFromInteger(const Elementwise &call, bool isSigned) {
  unsigned width = bitWidth(call.operands[0].type());
  return call.map([&](int64_t position) {
    Integer x = call.operands[0].integer(position);
    double value = roundTo(call.resultType, isSigned ? static_cast<long double>(x.value)
                                                     : zeroExtend(x.value, width));
    if (x.known)
      return Real::exactly(value);
    // An undecided comparison still gives 0 or 1.
    return width == 1 ? Real{value, isSigned ? -1.0 : 0.0, isSigned ? 0.0 : 1.0}
                      : Real::unknown(value);
  });
}

Bounded applyBitcast(const Elementwise &call) {
  const Bounded &source = call.operands[0];
  auto bitsAt = [&](int64_t position) {
    if (!isFloat(source.type()))
      return source.integer(position);
    Real x = source.real(position);
    return Integer{loadInteger(source.values(), position), x.isExact() && !std::isnan(x.value)};
  };
  if (!isFloat(call.resultType))
    return call.map(bitsAt);
  return call.map([&](int64_t position) {
    Integer bits = bitsAt(position);
    double value = fromBits(call.resultType, bits.value);
    return bits.known ? Real::exactly(value) : Real::unknown(value);
  });
}

Bounded applySelect(const Elementwise &call) {
  return call.map([&](int64_t position) {
    Integer condition = call.operands[0].integer(position);
    Real chosen = call.operands[condition.value ? 1 : 2].real(position);
    if (condition.known)
      return chosen;
    return either(chosen, call.operands[condition.value ? 2 : 1].real(position));
  });
}

} // namespace

std::optional<Bounded> applyFloatOp(const Elementwise &call) {
  Operation *op = call.op;
  if (auto truncate = dyn_cast<arith::TruncFOp>(op))
    if (truncate.getRoundingmode().value_or(arith::RoundingMode::to_nearest_even) !=
        arith::RoundingMode::to_nearest_even)
      fail("the interpreter rounds to nearest only; drop the rounding mode");

  StringRef name = op->getName().getStringRef();
  if (ExactFunction function = findExactFunction(name, call.resultType))
    return applyExact(call, function);
  if (const Elementary *elementary = findElementary(name, call.resultNumber))
    return applyElementary(call, *elementary);
  if (isa<math::FPowIOp>(op))
    return applyIntegerPower(call);
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return applyComparison(call, compare.getPredicate());
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(op))
    return applyToInteger(call, isa<arith::FPToSIOp>(op));
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
    return applyFromInteger(call, isa<arith::SIToFPOp>(op));
  if (isa<arith::BitcastOp>(op))
    return applyBitcast(call);
  if (isa<arith::SelectOp>(op) && isFloat(call.resultType))
    return applySelect(call);
  if (isa<math::IsNaNOp>(op))
    return applySteps(call, [](double x) { return std::isnan(x); });
  if (isa<math::IsInfOp>(op))
    return applySteps(call, [](double x) { return std::isinf(x); });
  if (isa<math::IsFiniteOp>(op))
    return applySteps(call, [](double x) { return std::isfinite(x); });
  if (isa<math::IsNormalOp>(op)) {
    double least = formatOf(call.operands[0].type()).smallestNormal;
    return applySteps(call, [&](double x) { return std::isfinite(x) && std::abs(x) >= least; });
  }
  return std::nullopt;
}

} // namespace fusec::reference
