// The part of NVIDIA's driver API that we call, as of CUDA 11.0. It is declared here, so that
// building needs no toolkit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace fusec::cuda {

using Result = int;
/// A context, stream, module, function or event.
using Handle = void *;
using Address = unsigned long long;

constexpr Result success = 0;
constexpr Result outOfMemory = 2;
constexpr int attributeCapabilityMajor = 75;
constexpr int attributeCapabilityMinor = 76;
constexpr int attributeMostSharedBytes = 97;
constexpr int functionAttributeMostDynamicSharedBytes = 8;
constexpr int jitErrorLog = 5;
constexpr int jitErrorLogBytes = 6;
constexpr uintptr_t perThreadStream = 2;

// clang-format off
/// Our name, the driver's symbol, and the parameters.
#define FUSEC_CUDA_FUNCTIONS(X)                                                                    \
  X(init, cuInit, (unsigned))                                                                      \
  X(errorText, cuGetErrorString, (Result, const char **))                                          \
  X(deviceCount, cuDeviceGetCount, (int *))                                                        \
  X(device, cuDeviceGet, (int *, int))                                                             \
  X(deviceName, cuDeviceGetName, (char *, int, int))                                               \
  X(deviceAttribute, cuDeviceGetAttribute, (int *, int, int))                                      \
  X(retainContext, cuDevicePrimaryCtxRetain, (Handle *, int))                                      \
  X(releaseContext, cuDevicePrimaryCtxRelease_v2, (int))                                           \
  X(pushContext, cuCtxPushCurrent_v2, (Handle))                                                    \
  X(popContext, cuCtxPopCurrent_v2, (Handle *))                                                    \
  X(finishContext, cuCtxSynchronize, ())                                                           \
  X(finishStream, cuStreamSynchronize, (Handle))                                                   \
  X(isCapturing, cuStreamIsCapturing, (Handle, int *))                                             \
  X(memoryInfo, cuMemGetInfo_v2, (size_t *, size_t *))                                             \
  X(allocate, cuMemAlloc_v2, (Address *, size_t))                                                  \
  X(free, cuMemFree_v2, (Address))                                                                 \
  X(upload, cuMemcpyHtoDAsync_v2, (Address, const void *, size_t, Handle))                         \
  X(download, cuMemcpyDtoHAsync_v2, (void *, Address, size_t, Handle))                             \
  X(copy, cuMemcpyDtoDAsync_v2, (Address, Address, size_t, Handle))                                \
  X(fill, cuMemsetD8Async, (Address, unsigned char, size_t, Handle))                               \
  X(loadModule, cuModuleLoadDataEx, (Handle *, const void *, unsigned, int *, void **))            \
  X(unloadModule, cuModuleUnload, (Handle))                                                        \
  X(findFunction, cuModuleGetFunction, (Handle *, Handle, const char *))                           \
  X(setFunctionAttribute, cuFuncSetAttribute, (Handle, int, int))                                  \
  X(launch, cuLaunchKernel, (Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,   \
                             unsigned, Handle, void **, void **))                                  \
  X(createEvent, cuEventCreate, (Handle *, unsigned))                                              \
  X(destroyEvent, cuEventDestroy_v2, (Handle))                                                     \
  X(recordEvent, cuEventRecord, (Handle, Handle))                                                  \
  X(elapsedTime, cuEventElapsedTime, (float *, Handle, Handle))
// clang-format on

struct Driver {
  /// Loads and initialises it, once that succeeds. It is never unloaded. Throws Error.
  static const Driver &get();

  /// Throws Error unless `result` is `success`. `action` reads on from "cannot".
  void check(Result result, std::string_view action) const;

  /// The newest CUDA that it supports: 12040 for 12.4.
  int version = 0;
  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FUSEC_DECLARE(name, symbol, parameters) Result(*name) parameters = nullptr;
  FUSEC_CUDA_FUNCTIONS(FUSEC_DECLARE)
#undef FUSEC_DECLARE
};

} // namespace fusec::cuda
