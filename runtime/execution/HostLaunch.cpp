#include "runtime/execution/HostLaunch.h"

#include "runtime/memory/Memory.h"
#include "runtime/plan/Faults.h"
#include "runtime/threads/ThreadPool.h"

#include <algorithm>

namespace fusec {

bool runsOnHost(const Launch &launch) {
  const std::vector<Phase> &phases = launch.variants.back().phases;
  return !phases.empty() && phases.front().threads == 0;
}

void launchOnHost(const Launch &launch, const CodeTable &code, std::vector<void *> buffers,
                  std::span<const int64_t> sizes, unsigned threads) {
  const Variant &variant = launch.variants[chooseVariant(launch, sizes)];
  threads = std::min(threads == 0 ? usableCores() : threads, maxThreads);
  size_t scratchBytes =
      roundUp(std::max(sizes[variant.scratchBytes], leastScratchBytes), MemoryBlock::alignment);
  MemoryBlock scratch(scratchBytes * threads);
  MemoryBlock partials(sizes[variant.partialBytes]);
  buffers.push_back(partials.data());
  std::vector<int64_t> ownSizes;
  ownSizes.reserve(launch.sizes.size());
  for (SizeId id : launch.sizes)
    ownSizes.push_back(sizes[id]);
  for (const Phase &phase : variant.phases)
    parallelFor(sizes[phase.tasks], threads, [&](int64_t begin, int64_t end, unsigned member) {
      runKernel(launch, code[phase.code], buffers.data(), ownSizes.data(), begin, end,
                scratch.data() + member * scratchBytes, sizes);
    });
}

} // namespace fusec
