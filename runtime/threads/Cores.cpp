#include "runtime/threads/Cores.h"

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>

#include <pthread.h>
#include <sched.h>

namespace fusec {
namespace {

/// There parallelFor ignores lent threads, and the pool's would inherit the affinity for good.
constinit bool inForkedChild = false;

[[gnu::constructor]] void noteForks() {
  pthread_atfork(nullptr, nullptr, [] { inForkedChild = true; });
}

/// A new thread has the affinity of the one that starts it.
void runOnNewThreads(void *coreCount, unsigned members, void (*work)(void *, unsigned),
                     void *context) {
  std::atomic<unsigned> next = 0;
  auto takeMembers = [&] {
    for (unsigned member = next++; member < members; member = next++)
      work(context, member);
  };
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < std::min<size_t>(members, *static_cast<size_t *>(coreCount)))
      helpers.emplace_back(takeMembers);
  } catch (const std::system_error &) { // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  takeMembers();
}

} // namespace

std::vector<int> allowedCores() {
  cpu_set_t set;
  std::vector<int> cores;
  if (sched_getaffinity(0, sizeof(set), &set) == 0)
    for (int core = 0; core < CPU_SETSIZE; ++core)
      if (CPU_ISSET(core, &set))
        cores.push_back(core);
  return cores;
}

bool keepToCores(std::span<const int> cores) {
  // It is read once, and must not be read from the narrower set.
  usableCores();
  cpu_set_t set;
  CPU_ZERO(&set);
  for (int core : cores)
    CPU_SET(core, &set);
  return sched_setaffinity(0, sizeof(set), &set) == 0;
}

OnCores::OnCores(std::span<const int> cores)
    : count(cores.size()), isPinned(!inForkedChild && keepToCores(cores)),
      threads(runOnNewThreads, &count) {}

OnCores::~OnCores() {
  if (isPinned)
    keepToCores(before);
}

} // namespace fusec
