#include "tools/fusec/Print.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/Support/Error.h"

#include <fmt/format.h>

#include <cmath>

namespace fusec {
namespace {

template <typename Float>
std::string formatFloat(Float value) {
  return std::isnan(value) ? "nan" : fmt::format("{}", value);
}

/// fmt knows the shortest digits of f32 and f64 only.
std::string formatNarrowFloat(const llvm::fltSemantics &semantics, uint16_t bits) {
  llvm::APFloat exact(semantics, llvm::APInt(16, bits));
  double value = exact.convertToFloat();
  if (!exact.isFiniteNonZero())
    return formatFloat(value);
  for (int decimals = 0;; ++decimals) {
    std::string digits = fmt::format("{:.{}e}", value, decimals);
    if (llvm::APFloat(semantics, digits).bitwiseIsEqual(exact))
      return formatFloat(llvm::APFloat(llvm::APFloat::IEEEdouble(), digits).convertToDouble());
  }
}

/// With all its digits, which are few.
std::string formatMinifloat(const llvm::fltSemantics &semantics, uint8_t byte) {
  llvm::APInt bits = llvm::APInt(8, byte).trunc(llvm::APFloat::getSizeInBits(semantics));
  return formatFloat(llvm::APFloat(semantics, bits).convertToFloat());
}

} // namespace

std::string formatElement(const Tensor &tensor, int64_t index) {
  auto at = [&]<typename Element>(Element) { return static_cast<Element *>(tensor.data)[index]; };
  switch (tensor.type) {
  case DType::Bool:
    return at(uint8_t{}) ? "true" : "false";
  case DType::I8:
    return std::to_string(at(int8_t{}));
  case DType::U8:
    return std::to_string(at(uint8_t{}));
  case DType::I16:
    return std::to_string(at(int16_t{}));
  case DType::U16:
    return std::to_string(at(uint16_t{}));
  case DType::I32:
    return std::to_string(at(int32_t{}));
  case DType::U32:
    return std::to_string(at(uint32_t{}));
  case DType::I64:
    return std::to_string(at(int64_t{}));
  case DType::U64:
    return std::to_string(at(uint64_t{}));
  case DType::F16:
    return formatNarrowFloat(llvm::APFloat::IEEEhalf(), at(uint16_t{}));
  case DType::BF16:
    return formatNarrowFloat(llvm::APFloat::BFloat(), at(uint16_t{}));
  case DType::F32:
    return formatFloat(at(float{}));
  case DType::F64:
    return formatFloat(at(double{}));
  case DType::I4:
  case DType::I2:
    return std::to_string(llvm::SignExtend32(at(uint8_t{}), storedBits(tensor.type)));
  case DType::U4:
  case DType::U2:
    return std::to_string(at(uint8_t{}) % (1U << storedBits(tensor.type)));
  case DType::F4E2M1:
    return formatMinifloat(llvm::APFloat::Float4E2M1FN(), at(uint8_t{}));
  case DType::F8E4M3FN:
    return formatMinifloat(llvm::APFloat::Float8E4M3FN(), at(uint8_t{}));
  case DType::F8E4M3FNUZ:
    return formatMinifloat(llvm::APFloat::Float8E4M3FNUZ(), at(uint8_t{}));
  case DType::F8E5M2:
    return formatMinifloat(llvm::APFloat::Float8E5M2(), at(uint8_t{}));
  case DType::F8E5M2FNUZ:
    return formatMinifloat(llvm::APFloat::Float8E5M2FNUZ(), at(uint8_t{}));
  case DType::F8E8M0:
    return formatMinifloat(llvm::APFloat::Float8E8M0FNU(), at(uint8_t{}));
  }
  llvm_unreachable("unknown element type");
}

} // namespace fusec
