#include "tools/gpu-check/Elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace fusec {
namespace {

std::byte *addressOf(const Tensor &tensor, int64_t index) {
  return static_cast<std::byte *>(tensor.data) + index * byteWidth(tensor.type);
}

uint64_t bitsAt(const Tensor &tensor, int64_t index) {
  uint64_t bits = 0;
  std::memcpy(&bits, addressOf(tensor, index), byteWidth(tensor.type));
  return bits;
}

double realOf(uint64_t bits, DType type) {
  if (type == DType::F16)
    return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
  if (type == DType::F64)
    return std::bit_cast<double>(bits);
  return std::bit_cast<float>(static_cast<uint32_t>(type == DType::BF16 ? bits << 16 : bits));
}

uint64_t bitsOf(double value, DType type) {
  if (!isFloat(type))
    return std::llround(value);
  if (type == DType::F16)
    return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  if (type == DType::F64)
    return std::bit_cast<uint64_t>(value);
  return std::bit_cast<uint32_t>(static_cast<float>(value)) >> (type == DType::BF16 ? 16 : 0);
}

/// For a result's own rounding, and for that of sums in another order.
std::pair<double, double> tolerancesOf(DType type) {
  if (type == DType::F64)
    return {0x1p-50, 0x1p-40};
  if (type == DType::F32)
    return {0x1p-21, 0x1p-13};
  return {type == DType::F16 ? 0x1p-9 : 0x1p-6, 0x1p-13};
}

} // namespace

void fillRandomly(Tensor &tensor, double low, double high, std::mt19937_64 &random) {
  std::uniform_real_distribution<double> distribution(low, high);
  for (int64_t i = 0, count = tensor.elementCount(); i < count; ++i) {
    uint64_t bits = bitsOf(distribution(random), tensor.type);
    std::memcpy(addressOf(tensor, i), &bits, byteWidth(tensor.type));
  }
}

int64_t countDifferences(const Tensor &actual, const Tensor &expected) {
  DType type = expected.type;
  int64_t count = expected.elementCount();
  double typical = 0;
  for (int64_t i = 0; i < count && isFloat(type); ++i)
    if (double value = realOf(bitsAt(expected, i), type); std::isfinite(value))
      typical += std::abs(value) / static_cast<double>(count);

  auto [own, ofSums] = tolerancesOf(type);
  int64_t differences = 0;
  for (int64_t i = 0; i < count; ++i) {
    bool agrees = bitsAt(actual, i) == bitsAt(expected, i);
    if (!agrees && isFloat(type)) {
      double a = realOf(bitsAt(actual, i), type);
      double b = realOf(bitsAt(expected, i), type);
      double bound = own * std::abs(b) + ofSums * std::max(std::abs(b), typical);
      agrees = (std::isnan(a) && std::isnan(b)) || (std::isfinite(b) && std::abs(a - b) <= bound);
    }
    differences += agrees ? 0 : 1;
  }
  return differences;
}

} // namespace fusec
