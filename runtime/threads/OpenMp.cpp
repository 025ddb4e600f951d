#include "runtime/threads/OpenMp.h"

#include <dlfcn.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <string>

namespace fusec {
namespace {

using Parallel = void (*)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
using Query = int (*)();

constinit std::atomic<Parallel> parallel = nullptr;
constinit std::atomic<Query> threadNumber = nullptr;
constinit std::atomic<Query> teamSize = nullptr;
constinit std::atomic<Query> mostThreads = nullptr;

template <typename Function>
bool find(std::atomic<Function> &function, const char *name) {
  if (!function)
    function = reinterpret_cast<Function>(dlsym(RTLD_DEFAULT, name));
  return function != nullptr;
}

void runOnTeam(void *, unsigned members, void (*work)(void *context, unsigned member),
               void *context) {
  auto share = [&] {
    auto step = static_cast<unsigned>(teamSize.load()());
    for (auto member = static_cast<unsigned>(threadNumber.load()()); member < members;
         member += step)
      work(context, member);
  };
  // Always the whole team: libgomp ends the threads that a smaller one leaves over.
  parallel.load()([](void *data) { (*static_cast<decltype(share) *>(data))(); }, &share, 0, 0);
}

/// By the kernel's own flag, since the fork may have come before this library was loaded.
bool isForkedChild() {
  constexpr unsigned forkedWithoutExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  // The flags are the seventh field after the name, which may hold anything.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int i = 0; i < 6; ++i)
    fields >> line;
  unsigned flags = 0;
  return fields >> flags && (flags & forkedWithoutExec) != 0;
}

} // namespace

LentThreads::Runner findOpenMp() {
  bool found = find(parallel, "GOMP_parallel") && find(threadNumber, "omp_get_thread_num") &&
               find(teamSize, "omp_get_num_threads");
  return found && !isForkedChild() ? runOnTeam : nullptr;
}

unsigned openMpTeamSize() {
  return findOpenMp() && find(mostThreads, "omp_get_max_threads") ? mostThreads.load()() : 0;
}

} // namespace fusec
