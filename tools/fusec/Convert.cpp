#include "tools/fusec/Convert.h"

#include "llvm/ADT/APFloat.h"

#include <cmath>
#include <limits>

namespace fusec {
namespace {

/// Holds every value of every type.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

/// A store rounds a float, and gives 0 for what an integer cannot reach.
struct Access {
  Number (*load)(const void *data, int64_t index);
  void (*store)(void *data, int64_t index, Number value);
};

template <typename T>
constexpr Access kNative = {
    [](const void *data, int64_t index) -> Number { return static_cast<const T *>(data)[index]; },
    [](void *data, int64_t index, Number value) {
      using Limits = std::numeric_limits<T>;
      bool fits = !Limits::is_integer || (value >= Limits::min() && value <= Limits::max());
      static_cast<T *>(data)[index] = fits ? static_cast<T>(value) : 0;
    }};

constexpr Access kBool = {[](const void *data, int64_t index) -> Number {
                            return kNative<uint8_t>.load(data, index) != 0;
                          },
                          kNative<uint8_t>.store};

template <const llvm::fltSemantics &(*Semantics)()>
constexpr Access kNarrow = {
    [](const void *data, int64_t index) -> Number {
      llvm::APInt bits(16, static_cast<const uint16_t *>(data)[index]);
      return llvm::APFloat(Semantics(), bits).convertToDouble();
    },
    [](void *data, int64_t index, Number value) {
      llvm::APFloat number(static_cast<double>(value));
      bool losesBits = false;
      number.convert(Semantics(), llvm::APFloat::rmNearestTiesToEven, &losesBits);
      static_cast<uint16_t *>(data)[index] = number.bitcastToAPInt().getZExtValue();
    }};

/// Indexed by DType.
constexpr Access kAccess[] = {kBool,
                              kNative<int8_t>,
                              kNative<uint8_t>,
                              kNative<int16_t>,
                              kNative<uint16_t>,
                              kNative<int32_t>,
                              kNative<uint32_t>,
                              kNative<int64_t>,
                              kNative<uint64_t>,
                              kNarrow<llvm::APFloat::IEEEhalf>,
                              kNarrow<llvm::APFloat::BFloat>,
                              kNative<float>,
                              kNative<double>};

} // namespace

std::variant<Converted, int64_t> convert(const Tensor &from, DType to) {
  const Access &source = kAccess[static_cast<size_t>(from.type)];
  const Access &target = kAccess[static_cast<size_t>(to)];
  bool mayRound = isFloat(from.type) && isFloat(to);
  Converted result{Tensor::allocate(to, from.sizes)};
  for (int64_t index = 0, count = from.elementCount(); index < count; ++index) {
    Number value = source.load(from.data, index);
    target.store(result.tensor.data, index, value);
    Number stored = target.load(result.tensor.data, index);
    if (stored == value || (std::isnan(stored) && std::isnan(value)))
      continue;
    if (!mayRound || std::isinf(stored))
      return index;
    result.isRounded = true;
  }
  return result;
}

} // namespace fusec
