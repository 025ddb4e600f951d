#include "compiler/interpreter/Numbers.h"

#include "llvm/Support/ErrorHandling.h"

#include <algorithm>
#include <cfloat>
#include <cstring>

namespace fusec::reference {
namespace {

static_assert(LDBL_MANT_DIG >= 64, "a long double must hold every 64-bit integer");

constexpr FloatFormat kF16{0x1p-10, 0x1p-14, 0x1.ffcp15};
constexpr FloatFormat kBF16{0x1p-7, FLT_MIN, 0x1.fep127};
constexpr FloatFormat kF32{FLT_EPSILON, FLT_MIN, FLT_MAX};
constexpr FloatFormat kF64{DBL_EPSILON, DBL_MIN, DBL_MAX};

/// Scaling by this puts the fields of an f16, subnormals too, where an f32 has them.
constexpr float kHalfBias = 0x1p112F;
constexpr uint32_t kHalfInfinity = 0x7c00;
constexpr uint32_t kHalfNan = 0x7e00;
constexpr uint32_t kHalfSign = 0x8000;
constexpr unsigned kHalfShift = 13;
constexpr unsigned kBrainShift = 16;

template <typename T>
double roundOnce(DType type, T x) {
  if (type == DType::F64)
    return static_cast<double>(x);
  if (type == DType::F32)
    return static_cast<float>(x);
  const FloatFormat &format = formatOf(type);
  // If the cast rounds up to a power of two, then so does the narrow type, by either gap.
  T gap = format.ulp(static_cast<double>(x));
  T rounded = std::nearbyint(x / gap) * gap;
  if (std::abs(rounded) > format.largest)
    return x < 0 ? -kInfinity : kInfinity;
  return static_cast<double>(rounded);
}

template <typename T>
T load(const Tensor &tensor, int64_t offset) {
  T x;
  std::memcpy(&x, static_cast<const T *>(tensor.data) + offset, sizeof x);
  return x;
}

template <typename T>
void store(const Tensor &tensor, int64_t offset, T x) {
  std::memcpy(static_cast<T *>(tensor.data) + offset, &x, sizeof x);
}

/// A number in [-1, -0.5] or [0.5, 1], by the finaliser of SplitMix64.
double noise(uint64_t seed, uint64_t position) {
  uint64_t x = ((seed << 40) + position + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  double size = 0.5 + (static_cast<double>(x >> 32) * 0x1p-33);
  return (x >> 31) % 2 ? size : -size;
}

} // namespace

double FloatFormat::ulp(double x) const {
  constexpr uint64_t exponentField = 0x7ff0000000000000;
  double magnitude = std::clamp(std::abs(x), smallestNormal, largest);
  return std::bit_cast<double>(std::bit_cast<uint64_t>(magnitude) & exponentField) * epsilon;
}

const FloatFormat &formatOf(DType type) {
  switch (type) {
  case DType::F16:
    return kF16;
  case DType::BF16:
    return kBF16;
  case DType::F32:
    return kF32;
  case DType::F64:
    return kF64;
  default:
    llvm_unreachable("not a float type");
  }
}

const FloatFormat &workingFormatOf(DType type) { return type == DType::F64 ? kF64 : kF32; }

double roundTo(DType type, double x) { return roundOnce(type, x); }
double roundTo(DType type, long double x) { return roundOnce(type, x); }

bool Real::admits(double x) const {
  if (std::isnan(x) || std::isnan(lower))
    return !isKnown() || (std::isnan(x) && std::isnan(lower));
  return !precedes(x, lower) && !precedes(upper, x);
}

double Real::radius() const {
  if (isExact())
    return 0;
  return std::isinf(lower) || std::isinf(upper) ? kInfinity
                                                : std::max(value - lower, upper - value);
}

unsigned bitWidth(DType type) { return type == DType::Bool ? 1 : 8 * byteWidth(type); }

bool sameElements(DType a, DType b) {
  return isFloat(a) || isFloat(b) ? a == b : bitWidth(a) == bitWidth(b);
}

int64_t signExtend(uint64_t x, unsigned width) {
  return static_cast<int64_t>(x << (64 - width)) >> (64 - width);
}

uint64_t zeroExtend(uint64_t x, unsigned width) { return x << (64 - width) >> (64 - width); }

uint64_t toBits(DType type, double x) {
  if (type == DType::F64)
    return std::bit_cast<uint64_t>(x);
  auto single = static_cast<float>(x);
  if (type != DType::F16)
    return std::bit_cast<uint32_t>(single) >> (type == DType::BF16 ? kBrainShift : 0);
  uint32_t sign = std::signbit(x) ? kHalfSign : 0;
  if (!std::isfinite(x))
    return sign | (std::isnan(x) ? kHalfNan : kHalfInfinity);
  return sign | (std::bit_cast<uint32_t>(std::abs(single) / kHalfBias) >> kHalfShift);
}

double fromBits(DType type, uint64_t bits) {
  if (type == DType::F64)
    return std::bit_cast<double>(bits);
  auto word = static_cast<uint32_t>(bits);
  if (type != DType::F16)
    return std::bit_cast<float>(word << (type == DType::BF16 ? kBrainShift : 0));
  uint32_t fields = word & (kHalfSign - 1);
  double magnitude = std::bit_cast<float>(fields << kHalfShift) * kHalfBias;
  if (fields >= kHalfInfinity)
    magnitude = fields == kHalfInfinity ? kInfinity : NAN;
  return word & kHalfSign ? -magnitude : magnitude;
}

double loadFloat(const Tensor &tensor, int64_t offset) {
  if (tensor.type == DType::F32)
    return load<float>(tensor, offset);
  return fromBits(tensor.type, loadInteger(tensor, offset));
}

void storeFloat(const Tensor &tensor, int64_t offset, double x) {
  if (tensor.type == DType::F32)
    store(tensor, offset, static_cast<float>(x));
  else
    storeInteger(tensor, offset, toBits(tensor.type, x));
}

int64_t loadInteger(const Tensor &tensor, int64_t offset) {
  switch (bitWidth(tensor.type)) {
  case 1:
    return load<uint8_t>(tensor, offset) ? -1 : 0;
  case 8:
    return load<int8_t>(tensor, offset);
  case 16:
    return load<int16_t>(tensor, offset);
  case 32:
    return load<int32_t>(tensor, offset);
  default:
    return load<int64_t>(tensor, offset);
  }
}

void storeInteger(const Tensor &tensor, int64_t offset, uint64_t x) {
  switch (bitWidth(tensor.type)) {
  case 1:
    return store<uint8_t>(tensor, offset, x & 1);
  case 8:
    return store<uint8_t>(tensor, offset, x);
  case 16:
    return store<uint16_t>(tensor, offset, x);
  case 32:
    return store<uint32_t>(tensor, offset, x);
  default:
    return store<uint64_t>(tensor, offset, x);
  }
}

Real Freedom::settle(DType type, int64_t position, const Outcome &outcome) const {
  if (direction == 0)
    return {roundTo(type, outcome.value), roundTo(type, outcome.lower),
            roundTo(type, outcome.upper)};
  constexpr double exaggeration = 4;
  long double error = direction * exaggeration * noise(seed, position) * outcome.usualError;
  // A result whose sign is certain keeps it, or a later square root would fail.
  long double moved = outcome.value + error;
  bool signIsCertain = std::signbit(outcome.lower) == std::signbit(outcome.upper);
  return Real::exactly(roundTo(type, signIsCertain ? std::copysign(moved, outcome.value) : moved));
}

} // namespace fusec::reference
