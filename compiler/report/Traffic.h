#pragma once

#include "compiler/driver/Compilation.h"

namespace fusec {

/// What simulated launches move to and from global memory. Every request of every warp counts, but
/// for those to an operand that is broadcast: a cache serves them, so each of its sectors counts
/// once.
struct GlobalTraffic {
  void add(const Compilation &compilation, const Launch &launch, const LaunchCost &cost,
           std::span<const int64_t> sizes);

  int64_t bytes() const;
  /// The share of those bytes that threads asked for.
  double sectorUse() const;

  int64_t sectors = 0;
  int64_t usedBytes = 0;
  /// With every request to a broadcast operand.
  int64_t requestedSectors = 0;
};

} // namespace fusec
