// The separate limits that usableCores() takes the least of.
#pragma once

#include <optional>
#include <string>

namespace fusec {

/// The CPUs that the calling thread may run on.
unsigned affinityCores();

/// The tightest CPU quota of this process's cgroup and those above it, version 1 or 2, rounded up
/// to whole cores. /proc and /sys are looked for below `root`.
std::optional<unsigned> cgroupCores(const std::string &root = "");

/// The first number of OMP_NUM_THREADS, if it is positive.
std::optional<unsigned> openMpThreads();

} // namespace fusec
