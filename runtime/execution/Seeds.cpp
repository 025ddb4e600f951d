#include "runtime/execution/Seeds.h"

#include <chrono>
#include <utility>

#include <unistd.h>

namespace fusec {
namespace {

constinit thread_local std::optional<uint64_t> fixed;

/// SplitMix64's finaliser, which is one to one.
uint64_t mix(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

uint64_t freshValue() {
  uint64_t value = 0;
  if (getentropy(&value, sizeof(value)) == 0)
    return value;
  // A sandbox may forbid the system call.
  return mix(mix(gettid()) + std::chrono::system_clock::now().time_since_epoch().count());
}

} // namespace

CallSeed CallSeed::settled() const {
  if (fixed)
    return {fixed, 0};
  return {value ? *value : freshValue(), earlierCalls};
}

CallSeed SeedSequence::next() const {
  uint64_t earlier = calls.fetch_add(1, std::memory_order_relaxed);
  // The start is mixed first, or the second call under one seed would be the first under the next.
  constexpr uint64_t goldenRatio = 0x9e3779b97f4a7c15;
  return {start ? std::optional(mix(mix(*start) + (earlier + 1) * goldenRatio)) : std::nullopt,
          earlier};
}

FixedSeed::FixedSeed(int64_t value) : previous(std::exchange(fixed, value)) {}

FixedSeed::~FixedSeed() { fixed = previous; }

} // namespace fusec
