#include "runtime/memory/DLPack.h"

#include "include/fusec/types.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <array>

namespace fusec {
namespace {

/// Indexed by DType.
constexpr auto kTypes = std::to_array<DLDataType>({{FUSEC_DL_BOOL, 8, 1},
                                                   {kDLInt, 8, 1},
                                                   {kDLUInt, 8, 1},
                                                   {kDLInt, 16, 1},
                                                   {kDLUInt, 16, 1},
                                                   {kDLInt, 32, 1},
                                                   {kDLUInt, 32, 1},
                                                   {kDLInt, 64, 1},
                                                   {kDLUInt, 64, 1},
                                                   {kDLFloat, 16, 1},
                                                   {kDLBfloat, 16, 1},
                                                   {kDLFloat, 32, 1},
                                                   {kDLFloat, 64, 1},
                                                   {FUSEC_DL_INT4, 8, 1},
                                                   {FUSEC_DL_UINT4, 8, 1},
                                                   {FUSEC_DL_INT2, 8, 1},
                                                   {FUSEC_DL_UINT2, 8, 1},
                                                   {FUSEC_DL_FLOAT4_E2M1, 8, 1},
                                                   {FUSEC_DL_FLOAT8_E4M3FN, 8, 1},
                                                   {FUSEC_DL_FLOAT8_E4M3FNUZ, 8, 1},
                                                   {FUSEC_DL_FLOAT8_E5M2, 8, 1},
                                                   {FUSEC_DL_FLOAT8_E5M2FNUZ, 8, 1},
                                                   {FUSEC_DL_FLOAT8_E8M0, 8, 1}});
static_assert(kTypes.size() == static_cast<size_t>(kLastDType) + 1);

struct Exported {
  Tensor tensor;
  DLManagedTensor managed{};
};

void checkSizes(std::span<const int64_t> sizes, DType type) {
  auto bytes = static_cast<int64_t>(byteWidth(type));
  for (int64_t size : sizes) {
    if (size < 0)
      fail("has the negative size {}", size);
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes))
      fail("has sizes whose product overflows 64 bits");
  }
}

} // namespace

DLDataType toDLPack(DType type) { return kTypes[static_cast<size_t>(type)]; }

std::optional<DType> fromDLPack(DLDataType type) {
  for (size_t i = 0; i < kTypes.size(); ++i)
    if (kTypes[i].code == type.code && kTypes[i].bits == type.bits && type.lanes == 1)
      return static_cast<DType>(i);
  return std::nullopt;
}

ManagedTensor toDLPack(Tensor tensor) {
  auto *exported = new Exported{std::move(tensor)};
  Tensor &kept = exported->tensor;
  exported->managed = {
      .dl_tensor = {.data = kept.data,
                    .device = {kept.isOnHost() ? kDLCPU : kDLCUDA, kept.device.index},
                    .ndim = static_cast<int>(kept.sizes.size()),
                    .dtype = toDLPack(kept.type),
                    .shape = kept.sizes.data(),
                    .strides = kept.strides.data(),
                    .byte_offset = 0},
      .manager_ctx = exported,
      .deleter = [](DLManagedTensor *self) { delete static_cast<Exported *>(self->manager_ctx); }};
  return ManagedTensor(&exported->managed);
}

void borrowDLPack(const DLTensor &source, Tensor &view) {
  if (source.device.device_type == kDLCUDA)
    view.device = {DeviceKind::Cuda, source.device.device_id};
  else if (source.device.device_type == kDLCPU || source.device.device_type == kDLCUDAHost)
    view.device = {};
  else
    fail("is neither in host memory nor on a CUDA device; move it to the CPU");
  std::optional<DType> type = fromDLPack(source.dtype);
  if (!type)
    fail("has an unsupported element type (DLPack code {}, {} bits, {} lanes); convert it to the "
         "type that the model takes",
         source.dtype.code, source.dtype.bits, source.dtype.lanes);
  if (source.ndim < 0 || (source.ndim > 0 && !source.shape))
    fail("has no valid shape");

  view.type = *type;
  view.sizes.assign(source.shape, source.shape + source.ndim);
  checkSizes(view.sizes, *type);
  if (source.strides)
    view.strides.assign(source.strides, source.strides + source.ndim);
  else
    view.strides = rowMajorStrides(view.sizes);
  view.data = source.data ? static_cast<char *>(source.data) + source.byte_offset : nullptr;
}

} // namespace fusec
