#include "runtime/memory/Tensor.h"

#include "runtime/memory/Memory.h"
#include "runtime/support/Error.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace fusec {
namespace {

struct TypeInfo {
  std::string_view name;
  unsigned bits;
};

constexpr auto typeInfos = std::to_array<TypeInfo>(
    {{"bool", 8},   {"i8", 8},         {"u8", 8},     {"i16", 16},     {"u16", 16},
     {"i32", 32},   {"u32", 32},       {"i64", 64},   {"u64", 64},     {"f16", 16},
     {"bf16", 16},  {"f32", 32},       {"f64", 64},   {"i4", 4},       {"u4", 4},
     {"i2", 2},     {"u2", 2},         {"f4e2m1", 4}, {"f8e4m3fn", 8}, {"f8e4m3fnuz", 8},
     {"f8e5m2", 8}, {"f8e5m2fnuz", 8}, {"f8e8m0", 8}});
static_assert(typeInfos.size() == static_cast<size_t>(kLastDType) + 1);

int64_t scaleOrFail(int64_t value, int64_t factor, std::span<const int64_t> sizes) {
  if (factor < 0)
    fail("the shape [{}] has a negative size", fmt::join(sizes, ", "));
  if (__builtin_mul_overflow(value, factor, &value))
    fail("a tensor of shape [{}] is too large for 64-bit sizes; use smaller sizes",
         fmt::join(sizes, ", "));
  return value;
}

template <size_t Width>
void gatherRow(std::byte *to, const std::byte *from, int64_t count, int64_t stride) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * Width, from + i * stride * static_cast<int64_t>(Width), Width);
}

auto *rowGatherer(size_t width) {
  switch (width) {
  case 1:
    return gatherRow<1>;
  case 2:
    return gatherRow<2>;
  case 4:
    return gatherRow<4>;
  default:
    return gatherRow<8>;
  }
}

} // namespace

size_t byteWidth(DType type) { return (storedBits(type) + 7) / 8; }

unsigned storedBits(DType type) { return typeInfos[static_cast<size_t>(type)].bits; }

std::string_view toString(DType type) { return typeInfos[static_cast<size_t>(type)].name; }

std::string_view toString(DeviceKind kind) {
  constexpr auto names = std::to_array<std::string_view>({"cpu", "cuda", "cuda-sim", "opencl"});
  return names[static_cast<size_t>(kind)];
}

bool isFloat(DType type) { return type >= DType::F16 && type <= DType::F64; }

bool isUnsigned(DType type) {
  return type == DType::U8 || type == DType::U16 || type == DType::U32 || type == DType::U64 ||
         type == DType::U4 || type == DType::U2;
}

Tensor Tensor::allocate(DType type, std::vector<int64_t> sizes) {
  Tensor tensor{type, std::move(sizes)};
  tensor.strides = rowMajorStrides(tensor.sizes);
  auto block = std::make_shared<MemoryBlock>(
      scaleOrFail(tensor.elementCount(), static_cast<int64_t>(byteWidth(type)), tensor.sizes));
  tensor.data = block->data();
  tensor.owner = std::move(block);
  return tensor;
}

int64_t Tensor::elementCount() const {
  int64_t count = std::ranges::find(sizes, 0) == sizes.end() ? 1 : 0;
  for (int64_t size : sizes)
    count = scaleOrFail(count, size, sizes);
  return count;
}

bool Tensor::isRowMajor() const {
  if (elementCount() == 0)
    return true;
  int64_t expected = 1;
  for (size_t axis = sizes.size(); axis-- > 0; expected *= sizes[axis])
    if (sizes[axis] != 1 && strides[axis] != expected)
      return false;
  return true;
}

Tensor Tensor::rowMajor() const {
  if (isRowMajor())
    return *this;
  if (!isOnHost())
    fail("the strides [{}] do not suit a tensor on a device; pass a contiguous copy",
         fmt::join(strides, ", "));
  Tensor copy = allocate(type, sizes);
  auto width = static_cast<int64_t>(byteWidth(type));
  auto *gather = rowGatherer(width);
  size_t last = sizes.size() - 1;
  std::vector<int64_t> index(last);
  int64_t offset = 0;
  for (int64_t done = 0, count = elementCount(); done < count; done += sizes[last]) {
    gather(static_cast<std::byte *>(copy.data) + done * width,
           static_cast<const std::byte *>(data) + offset * width, sizes[last], strides[last]);
    for (size_t axis = last; axis-- > 0;) {
      if (++index[axis] < sizes[axis]) {
        offset += strides[axis];
        break;
      }
      offset -= strides[axis] * (sizes[axis] - 1);
      index[axis] = 0;
    }
  }
  return copy;
}

std::vector<int64_t> rowMajorStrides(std::span<const int64_t> sizes) {
  std::vector<int64_t> strides(sizes.size(), 1);
  for (size_t axis = sizes.size(); axis-- > 1;)
    strides[axis - 1] = scaleOrFail(strides[axis], std::max<int64_t>(sizes[axis], 1), sizes);
  return strides;
}

std::string describe(const Tensor &tensor) {
  return fmt::format("{}[{}]", toString(tensor.type), fmt::join(tensor.sizes, ", "));
}

std::string toString(DeviceId device) {
  std::string kind(toString(device.kind));
  return device.kind == DeviceKind::Cpu ? kind : fmt::format("{}:{}", kind, device.index);
}

} // namespace fusec
