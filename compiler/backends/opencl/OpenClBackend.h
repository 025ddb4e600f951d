#pragma once

#include "compiler/backends/common/Backend.h"
#include "runtime/device/opencl/OpenCl.h"

namespace fusec {

/// For a device with these traits. Throws Error without Halide.
std::unique_ptr<Backend> createOpenClBackend(const Options &options, OpenClTraits traits);

} // namespace fusec
