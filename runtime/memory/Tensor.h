#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusec {

/// The values are part of the plan format. A Bool takes one byte, and any non-zero byte is true.
enum class DType : uint8_t {
  Bool,
  I8,
  U8,
  I16,
  U16,
  I32,
  U32,
  I64,
  U64,
  F16,
  BF16,
  F32,
  F64,
  // The storage types, in which nothing is computed. Each element has the low bits of a byte.
  I4,
  U4,
  I2,
  U2,
  F4E2M1,
  F8E4M3FN,
  F8E4M3FNUZ,
  F8E5M2,
  F8E5M2FNUZ,
  F8E8M0
};
constexpr DType kLastDType = DType::F8E8M0;

inline bool isStorageType(DType type) { return type > DType::F64; }
size_t byteWidth(DType type);
/// Fewer than its bytes have, for a type that files hold packed.
unsigned storedBits(DType type);
/// "bool", "i8", "u8", ..., "bf16", "f32".
std::string_view toString(DType type);
/// No storage type is.
bool isFloat(DType type);
bool isUnsigned(DType type);

/// The values are part of the plan format.
enum class DeviceKind : uint8_t { Cpu, Cuda, CudaSim, OpenCl };

/// As `--target` spells it.
std::string_view toString(DeviceKind kind);

struct DeviceId {
  DeviceKind kind = DeviceKind::Cpu;
  int32_t index = 0;

  bool operator==(const DeviceId &) const = default;
};

/// "cpu", "cuda:0".
std::string toString(DeviceId device);

/// A strided array. Copies share the elements.
struct Tensor {
  DType type = DType::F32;
  std::vector<int64_t> sizes;
  /// In elements, one per axis. May be zero or negative.
  std::vector<int64_t> strides;
  /// The element at index (0, ..., 0), at any address.
  void *data = nullptr;
  /// Keeps `data` alive. Null when the memory is the caller's, who must then outlive this.
  std::shared_ptr<void> owner;
  /// Whose memory `data` points to.
  DeviceId device;

  /// Row-major, aligned to 64 bytes, uninitialised. Throws Error if the memory cannot be had.
  static Tensor allocate(DType type, std::vector<int64_t> sizes);

  bool isOnHost() const { return device.kind == DeviceKind::Cpu; }
  int64_t elementCount() const;
  bool isRowMajor() const;
  /// This tensor if it is row-major, else a row-major copy, which only a host tensor can give.
  Tensor rowMajor() const;
};

std::vector<int64_t> rowMajorStrides(std::span<const int64_t> sizes);
/// "f32[8, 128]".
std::string describe(const Tensor &tensor);

} // namespace fusec
