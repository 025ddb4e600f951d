// The device behind `--target=cuda-sim`. Its kernels are the GPU's, from the same LLVM IR that PTX
// is made of, and run on the calling thread.
#pragma once

#include "runtime/device/Device.h"

namespace fusec::simulator {

/// A block may have `sharedBytes` of shared memory.
std::shared_ptr<Device> createDevice(int32_t index, int64_t sharedBytes);

} // namespace fusec::simulator
