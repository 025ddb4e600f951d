#pragma once

#include "compiler/backends/cuda/simulator/Instrument.h"
#include "runtime/device/Device.h"

#include <span>

namespace fusec::simulator {

struct Grid {
  Kernel kernel;
  uint32_t blocks;
  /// A whole number of warps.
  unsigned threadsPerBlock;
  size_t sharedBytes;
  const uint64_t *parameters;
  /// All the global memory that the kernel may touch.
  std::span<const std::span<std::byte>> buffers;
  /// The one among them in which threads may race.
  size_t faultBuffer;
  /// If not empty, each buffer's traffic is added here.
  std::span<Traffic> traffic;
};

/// Runs the blocks one by one, each thread as a fiber. Throws Error, saying which thread did what,
/// before a stray or misaligned access, a race, or a barrier or shuffle that not all threads reach.
void run(const Grid &grid);

} // namespace fusec::simulator
