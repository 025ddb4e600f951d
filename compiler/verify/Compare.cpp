#include "compiler/verify/Compare.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace fusec::reference {
namespace {

/// Bounds are vague if they are wider than this part of a tensor's largest element.
constexpr double kVagueFraction = 1e-3;
/// An estimate allows this many times the largest deviation of a sample.
constexpr double kSafetyFactor = 8;
/// No estimate is tighter than this many steps of the element type, at the largest element.
constexpr double kLeastUlps = 8;

/// How one element differs from the interpreter's.
struct Difference {
  bool wrong;
  double error;
  double bound;

  /// Any wrong element ranks above every right one.
  auto rank() const { return std::tuple(wrong, bound > 0 ? error / bound : kInfinity, error); }
};

std::string spell(const Tensor &tensor, DType type, int64_t position) {
  if (type == DType::F64)
    return fmt::to_string(loadFloat(tensor, position));
  if (isFloat(type))
    return fmt::to_string(static_cast<float>(loadFloat(tensor, position)));
  int64_t value = loadInteger(tensor, position);
  if (type == DType::Bool)
    return fmt::to_string(value != 0);
  return isUnsigned(type) ? fmt::to_string(zeroExtend(value, bitWidth(type)))
                          : fmt::to_string(value);
}

std::optional<Difference> differ(double actual, const Real &expected) {
  if (Real::exactly(expected.value).admits(actual))
    return std::nullopt;
  double error = std::abs(actual - expected.value);
  double edge = precedes(actual, expected.value) ? expected.lower : expected.upper;
  double bound = std::abs(edge - expected.value);
  bool wrong = !expected.admits(actual);
  // There is nothing to measure in the other zero, or in an overflow that is allowed.
  if (!wrong && (error == 0 || std::isinf(error)))
    return std::nullopt;
  return Difference{wrong, std::isnan(error) ? kInfinity : error, std::isnan(bound) ? 0 : bound};
}

std::optional<Difference> differ(int64_t actual, Integer expected) {
  if (actual == expected.value)
    return std::nullopt;
  long double error = static_cast<long double>(actual) - expected.value;
  return Difference{true, std::abs(static_cast<double>(error)), 0};
}

double largestFinite(const Bounded &tensor) {
  double largest = 0;
  for (int64_t position = 0, count = tensor.count(); position < count; ++position)
    if (double x = tensor.real(position).value; std::isfinite(x))
      largest = std::max(largest, std::abs(x));
  return largest;
}

double leastEstimate(const Bounded &tensor, double scale) {
  return kLeastUlps * formatOf(tensor.type()).ulp(scale);
}

std::vector<int64_t> findVague(const Bounded &tensor) {
  std::vector<int64_t> positions;
  if (tensor.isExact())
    return positions;
  bool floats = isFloat(tensor.type());
  double scale = floats ? largestFinite(tensor) : 0;
  double limit = floats ? std::max(kVagueFraction * scale, leastEstimate(tensor, scale)) : 0;
  for (int64_t position = 0, count = tensor.count(); position < count; ++position)
    if (floats ? tensor.real(position).radius() > limit : !tensor.integer(position).known)
      positions.push_back(position);
  return positions;
}

/// How far the samples of an element are from its value, or infinity if that has no meaning.
double deviation(double value, std::span<const Bounded> samples, int64_t position) {
  double largest = 0;
  for (const Bounded &sample : samples) {
    Real x = sample.real(position);
    if (!x.isKnown() || !std::isfinite(x.value) || !std::isfinite(value))
      return kInfinity;
    largest = std::max(largest, std::abs(x.value - value) + x.radius());
  }
  return largest;
}

void estimateFloats(Bounded &tensor, std::span<const int64_t> vague,
                    std::span<const Bounded> samples, Check &check) {
  // One element's samples may be close by chance, so all share the largest deviation.
  double spread = 0;
  for (int64_t position = 0, count = tensor.count(); position < count; ++position)
    if (double d = deviation(tensor.real(position).value, samples, position); std::isfinite(d))
      spread = std::max(spread, d);
  double scale = largestFinite(tensor);
  double tolerance = (kSafetyFactor * spread) + leastEstimate(tensor, scale);
  if (tolerance >= scale)
    return;
  for (int64_t position : vague) {
    Real x = tensor.real(position);
    if (tolerance >= x.radius() || std::isinf(deviation(x.value, samples, position)))
      continue;
    tensor.set(position,
               Real{x.value, maximum(x.lower, roundTo(tensor.type(), x.value - tolerance)),
                    minimum(x.upper, roundTo(tensor.type(), x.value + tolerance))});
    ++check.estimated;
  }
}

void estimateIntegers(Bounded &tensor, std::span<const int64_t> vague,
                      std::span<const Bounded> samples, Check &check) {
  for (int64_t position : vague) {
    int64_t value = tensor.integer(position).value;
    auto agrees = [&](const Bounded &sample) {
      Integer x = sample.integer(position);
      return x.known && x.value == value;
    };
    if (llvm::all_of(samples, agrees)) {
      tensor.set(position, Integer{value});
      ++check.estimated;
    }
  }
}

} // namespace

void compare(const Tensor &actual, const Bounded &expected, unsigned result, Check &check) {
  check.elements += expected.count();
  bool floats = isFloat(expected.type());
  if (!sameElements(actual.type, expected.type()) || actual.sizes != expected.sizes()) {
    check.passed = false;
    check.wrong += expected.count();
    check.error = kInfinity;
    check.bound = 0;
    check.result = result;
    check.index.clear();
    check.actual = describe(actual);
    check.expected = describe(expected.values());
    return;
  }

  Tensor dense = actual.rowMajor();
  std::optional<Difference> worst;
  if (!check.actual.empty())
    worst = {!check.passed, check.error, check.bound};
  std::optional<int64_t> worstPosition;
  for (int64_t position = 0, count = expected.count(); position < count; ++position) {
    if (floats ? !expected.real(position).isKnown() : !expected.integer(position).known) {
      ++check.unjudged;
      continue;
    }
    std::optional<Difference> difference =
        floats ? differ(loadFloat(dense, position), expected.real(position))
               : differ(loadInteger(dense, position), expected.integer(position));
    if (!difference)
      continue;
    check.wrong += difference->wrong ? 1 : 0;
    if (!worst || difference->rank() > worst->rank()) {
      worst = difference;
      worstPosition = position;
    }
  }
  if (!worst || !worstPosition)
    return;
  check.passed = !worst->wrong;
  check.error = worst->error;
  check.bound = worst->bound;
  check.result = result;
  check.index = indexAt(*worstPosition, expected.sizes());
  check.actual = spell(dense, actual.type, *worstPosition);
  check.expected = spell(expected.values(), actual.type, *worstPosition);
}

bool hasVagueBounds(const Bounded &tensor) { return !findVague(tensor).empty(); }

Bounded estimateBounds(const Bounded &tensor, std::span<const Bounded> samples, Check &check) {
  std::vector<int64_t> vague = findVague(tensor);
  if (vague.empty())
    return tensor;
  Bounded result = tensor.clone();
  if (isFloat(tensor.type()))
    estimateFloats(result, vague, samples, check);
  else
    estimateIntegers(result, vague, samples, check);
  return result;
}

} // namespace fusec::reference
