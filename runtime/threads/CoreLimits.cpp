#include "runtime/threads/CoreLimits.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include <sched.h>

namespace fusec {
namespace {

std::optional<unsigned> quotaIn(const std::string &folder) {
  // No quota is "max" in version 2, which does not parse, and -1 in version 1.
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0)
    return std::nullopt;
  return std::min<int64_t>((quota - 1) / period + 1, UINT_MAX);
}

} // namespace

unsigned affinityCores() {
  // One cpu_set_t holds 1024 CPUs, and the call fails if the kernel knows of more.
  std::array<cpu_set_t, 8> sets{};
  if (sched_getaffinity(0, sizeof(sets), sets.data()) != 0)
    return 1;
  return CPU_COUNT_S(sizeof(sets), sets.data());
}

std::optional<unsigned> cgroupCores(const std::string &root) {
  std::optional<unsigned> least;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Lines read "0::/path" in version 2, and "4:cpu,cpuacct:/path" in version 1.
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    std::string mount = root + (controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // Walking up also finds a container's group, which is mounted as the top whatever its path.
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      if (std::optional<unsigned> cores = quotaIn(mount + path))
        least = std::min(*cores, least.value_or(UINT_MAX));
    }
  }
  return least;
}

std::optional<unsigned> openMpThreads() {
  const char *text = std::getenv("OMP_NUM_THREADS");
  int threads = 0;
  if (!text || !(std::istringstream(text) >> threads) || threads <= 0)
    return std::nullopt;
  return threads;
}

} // namespace fusec
