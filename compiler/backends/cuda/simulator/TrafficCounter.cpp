#include "compiler/backends/cuda/simulator/TrafficCounter.h"

#include <algorithm>

namespace fusec::simulator {

void TrafficCounter::access(uint32_t site, size_t buffer, size_t offset, size_t bytes) {
  passes.resize(std::max<size_t>(passes.size(), site + 1));
  pending.push_back({site, passes[site]++, buffer, offset, offset + bytes});
}

void TrafficCounter::endRequests() {
  std::ranges::sort(pending);
  const Access *previous = nullptr;
  for (const Access &access : pending) {
    bool sameRequest = previous && previous->site == access.site && previous->pass == access.pass &&
                       previous->buffer == access.buffer;
    size_t counted = sameRequest ? previous->end : 0;
    previous = &access;
    Traffic &total = traffic[access.buffer];
    total.bytes += static_cast<int64_t>(access.end - std::max(access.begin, counted));
    std::vector<bool> &seen = touched[access.buffer];
    size_t first = std::max(access.begin, counted + kSectorBytes - 1) / kSectorBytes;
    for (size_t sector = first; sector * kSectorBytes < access.end; ++sector) {
      ++total.sectors;
      if (sector >= seen.size())
        seen.resize(2 * sector + 1);
      total.distinctSectors += seen[sector] ? 0 : 1;
      seen[sector] = true;
    }
  }
  pending.clear();
}

} // namespace fusec::simulator
