#pragma once

#include "compiler/backends/common/Backend.h"

namespace fusec {

inline bool isCuda(const Options &options) {
  return options.target == DeviceKind::Cuda || options.target == DeviceKind::CudaSim;
}

/// For the targets `cuda` and `cuda-sim`. Throws Error.
std::unique_ptr<Backend> createCudaBackend(const Options &options);

} // namespace fusec
