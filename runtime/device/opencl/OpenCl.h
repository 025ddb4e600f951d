// OpenCL devices, through the ICD loader, which is opened on first use. Every function throws
// Error.
#pragma once

#include "runtime/device/Device.h"

namespace fusec {

/// Every kernel is launched in work-groups of this many items.
constexpr unsigned openClGroupSize = 64;

struct OpenClTraits {
  std::string name;
  std::string platform;
  bool hasF64 = false;
  /// A feature that all kernels need and the device lacks, if any.
  std::string lacks;
};

/// The devices of all platforms, in the order by which `--device` numbers them. There is at least
/// one.
std::vector<OpenClTraits> listOpenClDevices();
/// Those of one that can run kernels.
OpenClTraits requireOpenClDevice(const std::vector<OpenClTraits> &devices, int32_t index);

/// Its Code is OpenCL C with `fusec_kernel(buffers..., fault slots, sizes...)`. Programs share it.
std::shared_ptr<Device> openOpenClDevice(int32_t index);

} // namespace fusec
