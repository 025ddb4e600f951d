#pragma once

#include "runtime/support/Interrupt.h"
#include "runtime/threads/ThreadPool.h"

namespace fusec {

/// A parallelFor that asks the interrupt check first, and again between tasks if there is much
/// `work`, which counts bytes and operations.
void interruptibleFor(int64_t tasks, unsigned threads, int64_t work, const TaskBody &body);

} // namespace fusec
