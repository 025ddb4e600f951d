#pragma once

#include "runtime/plan/Plan.h"

#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace fusec {

/// The global memory accesses of a launch to one buffer. A request is what one instruction of one
/// warp reads or writes, and a sector is 32 aligned bytes.
struct Traffic {
  /// Summed over all requests: the distinct bytes of each, and its sectors.
  int64_t bytes = 0;
  int64_t sectors = 0;
  /// The sectors that any request touched.
  int64_t distinctSectors = 0;
};

struct LaunchCost {
  /// By the device's own clock.
  double seconds = 0;
  /// From a simulator only, for each of DeviceLaunch::buffers.
  std::vector<Traffic> traffic;
};

/// One launch of one call, valid while the observer runs.
struct LaunchEvent {
  const Launch &launch;
  /// The index into Launch::variants that runs.
  size_t variant;
  /// The address of each of Launch::buffers, or for a device that of a copy in host memory.
  std::span<void *const> buffers;
  /// The value of every SizeId.
  std::span<const int64_t> sizes;
  /// Null on the CPU. If the observer gives it a value, the launch adds its cost to that.
  std::optional<LaunchCost> *cost = nullptr;
  DeviceId device;

  /// One of `buffers`. What is written to a result counts, on a device too.
  Tensor tensor(size_t index) const;
  std::vector<Tensor> results() const;
};

/// Sees each launch of a call, on the calling thread, and runs it by calling `run`.
using LaunchObserver = std::function<void(const LaunchEvent &, const std::function<void()> &run)>;

} // namespace fusec
