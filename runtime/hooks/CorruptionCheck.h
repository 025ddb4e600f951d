// Finds hardware that computes wrongly, by running some launches twice. Kernels are deterministic,
// so any bit that differs is a fault. The check belongs to the process, as its hardware does.
#pragma once

#include "runtime/hooks/LaunchEvent.h"

#include <string>
#include <vector>

namespace fusec {

struct Corruption {
  std::string kernel;
  std::string device;
  /// Of all the kernel's results.
  int64_t differingBits = 0;
  /// All of that in words, with the cores and the first element that differs.
  std::string message;
};

struct CorruptionResult {
  static constexpr size_t mostKept = 64;

  uint64_t launches = 0;
  uint64_t checked = 0;
  uint64_t corrupt = 0;
  /// The first of them.
  std::vector<Corruption> corruptions;
};

/// Forgets the last result. `share` lies in (0, 1].
void startCorruptionCheck(double share);
void stopCorruptionCheck();
CorruptionResult corruptionResult();

bool isCheckingCorruption();
/// For each of the next `count` launches, whether it runs twice.
std::vector<bool> chooseLaunchesToCheck(size_t count);
/// Each time, `through` gets a function that runs the kernel on that time's cores.
void runTwice(const LaunchEvent &event, const std::function<void()> &kernel,
              const std::function<void(const std::function<void()> &)> &through);

} // namespace fusec
