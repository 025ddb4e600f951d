// NVIDIA's GPUs, through the driver alone.
#pragma once

#include "runtime/device/Device.h"

#include <optional>
#include <string>

namespace fusec {

/// Throws Error if there is no driver, or no such device.
std::shared_ptr<Device> openCuda(int32_t index);
/// The compute capability, times ten. Nothing where `openCuda` would fail. It opens no context.
std::optional<unsigned> cudaCapability(int32_t index);
/// "NVIDIA H100 (sm_90), driver for CUDA 12.4". Throws Error.
std::string describeCuda(int32_t index);

/// The tensor with the same strides, none of them negative, in the memory of `device`: the CPU or a
/// CUDA device. It is the tensor itself if that is there already. Throws Error.
Tensor moveTo(DeviceId device, const Tensor &tensor);

} // namespace fusec
