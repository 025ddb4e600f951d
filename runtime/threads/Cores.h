// Running on chosen cores, to tell which of them computes wrongly.
#pragma once

#include "runtime/threads/ThreadPool.h"

#include <span>
#include <vector>

namespace fusec {

/// The numbers of the cores that this thread may run on, in order.
std::vector<int> allowedCores();

/// Keeps this thread to `cores`. False if the system refuses.
bool keepToCores(std::span<const int> cores);

/// While one exists, this thread and its parallelFor keep to `cores`, on threads started for it.
class OnCores {
public:
  explicit OnCores(std::span<const int> cores);
  ~OnCores();
  OnCores(const OnCores &) = delete;
  OnCores &operator=(const OnCores &) = delete;

  /// False in a forked child, and where the system refuses.
  bool holds() const { return isPinned; }

private:
  std::vector<int> before = allowedCores();
  size_t count;
  bool isPinned;
  LentThreads threads;
};

} // namespace fusec
