#include "runtime/OpenMp.h"

#include <dlfcn.h>

#include <atomic>

namespace fusec {
namespace {

using Parallel = void (*)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
using Query = int (*)();

constinit std::atomic<Parallel> parallel = nullptr;
constinit std::atomic<Query> threadNumber = nullptr;
constinit std::atomic<Query> teamSize = nullptr;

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

} // namespace

LentThreads::Runner findOpenMp() {
  bool found = find(parallel, "GOMP_parallel") && find(threadNumber, "omp_get_thread_num") &&
               find(teamSize, "omp_get_num_threads");
  return found ? runOnTeam : nullptr;
}

} // namespace fusec
