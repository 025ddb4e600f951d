// Waiting for another thread without sleeping.
#pragma once

#include <chrono>
#include <cstddef>

#include <sched.h>

namespace fusec {

/// Two cache lines, which CPUs fetch in pairs.
constexpr size_t unsharedBytes = 128;
/// Outlasts the gap between two calls from Python. Waking a sleeper takes about 50 microseconds.
constexpr std::chrono::microseconds spinTime(500);
/// From then on the thread that we wait for may be waiting for our core.
constexpr std::chrono::microseconds spinTimeBeforeYielding(20);

inline void relaxCpu() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Returns false if it is time to sleep instead.
template <typename Condition>
bool spinUntil(Condition holds) {
  auto spinBriefly = [&] {
    for (int i = 0; i < 32; ++i, relaxCpu())
      if (holds())
        return true;
    return false;
  };
  if (spinBriefly())
    return true;
  for (auto start = std::chrono::steady_clock::now(); !spinBriefly();) {
    auto waited = std::chrono::steady_clock::now() - start;
    if (waited > spinTime)
      return false;
    if (waited > spinTimeBeforeYielding)
      sched_yield();
  }
  return true;
}

} // namespace fusec
