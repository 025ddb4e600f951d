#pragma once

#include "runtime/threads/ThreadPool.h"

namespace fusec {

/// A parallelFor for short work that comes again and again, and reads the same weights each time.
/// `work` counts bytes and operations.
///
/// A thread does its whole share, so that its part of the weights stays in its own cache. If the
/// part is too large for that, a run that goes `backwards` after one that went forwards starts with
/// what is still there.
void repeatedFor(int64_t tasks, unsigned threads, int64_t work, bool backwards,
                 const TaskBody &body);

} // namespace fusec
