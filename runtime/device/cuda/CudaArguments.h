#pragma once

#include "runtime/device/Device.h"

namespace fusec {

/// A CUDA kernel takes 64-bit words: DeviceLaunch::buffers, then DeviceLaunch::sizes.
struct CudaArguments {
  /// A launch has room for 4 KB. With more words, the only parameter is the address of them all.
  static constexpr size_t mostParameters = 500;

  /// Throws Error.
  CudaArguments(Queue &queue, const DeviceLaunch &launch);

  uint32_t blocks;
  std::vector<uint64_t> parameters;
  DeviceMemory table;
};

} // namespace fusec
