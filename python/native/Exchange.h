// The structures of DLPack 1.x, which the 0.6 header that we build with predates.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

namespace fusec {

struct DLVersion {
  uint32_t major;
  uint32_t minor;
};
constexpr DLVersion kDLVersion = {1, 0};

/// DLManagedTensorVersioned.
struct VersionedTensor {
  DLVersion version;
  void *context;
  void (*deleter)(VersionedTensor *);
  uint64_t flags;
  DLTensor tensor;
};

/// DLPackExchangeAPI, which an array type offers as `__dlpack_c_exchange_api__`. The functions
/// return 0, or set a Python error.
struct ExchangeApi {
  DLVersion version;
  void *olderApi;
  void *allocate;
  void *exportOwned;
  /// Takes over the tensor.
  int (*toObject)(VersionedTensor *tensor, void **object);
  /// May be null. The shape and strides are valid until control returns to Python.
  int (*borrow)(void *object, DLTensor *tensor);
};

} // namespace fusec
