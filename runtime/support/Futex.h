// Sleeping on a word. Unlike a condition variable, it keeps no state that a fork could break.
#pragma once

#include <atomic>
#include <climits>
#include <cstdint>

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace fusec {

/// Sleeps if `word` is `expected`. May return for no reason.
inline void futexWait(const std::atomic<uint32_t> *word, uint32_t expected) {
  syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, expected, nullptr);
}

/// Uses only the address, so the word may already be gone.
inline void futexWakeAll(const std::atomic<uint32_t> *word) {
  syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

} // namespace fusec
