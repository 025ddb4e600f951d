// Lets a host end a long compile or run, at points where that leaves nothing half built.
#pragma once

#include "runtime/threads/ThreadPool.h"

#include <exception>

namespace fusec {

/// No Error, since nothing is wrong and nothing should try another way.
struct Interrupted : std::exception {
  const char *what() const noexcept override { return "interrupted"; }
};

/// For the calling thread alone. Null removes it.
void setInterruptCheck(int (*check)(void *context), void *context);

/// Throws Interrupted if this thread's check asks for it.
void stopIfInterrupted();

/// A parallelFor that asks the check first, and again between tasks if there is much `work`, which
/// counts bytes and operations.
void interruptibleFor(int64_t tasks, unsigned threads, int64_t work, const TaskBody &body);

} // namespace fusec
