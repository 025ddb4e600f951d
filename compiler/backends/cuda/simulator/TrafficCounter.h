#pragma once

#include "runtime/device/Device.h"

#include <vector>

namespace fusec::simulator {

constexpr int64_t kSectorBytes = 32;

/// Puts the accesses of a warp's threads, which run one after the other, together into requests:
/// the nth time that each of them passes one instruction.
class TrafficCounter {
public:
  /// `traffic` has an entry for each buffer, and is added to.
  explicit TrafficCounter(std::span<Traffic> traffic) : traffic(traffic), touched(traffic.size()) {}

  void nextThread() { passes.clear(); }
  void access(uint32_t site, size_t buffer, size_t offset, size_t bytes);
  /// Once each thread of the warp has got to the same place.
  void endRequests();

private:
  struct Access {
    uint32_t site;
    uint32_t pass;
    size_t buffer;
    size_t begin;
    size_t end;

    auto operator<=>(const Access &) const = default;
  };

  std::span<Traffic> traffic;
  /// By buffer and sector.
  std::vector<std::vector<bool>> touched;
  /// By site, for the thread that runs.
  std::vector<uint32_t> passes;
  std::vector<Access> pending;
};

} // namespace fusec::simulator
