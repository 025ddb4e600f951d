// Names generated code for Linux's `perf`, which looks for them in /tmp/perf-PID.map.
#pragma once

#include "runtime/plan/Plan.h"

namespace fusec {

/// Says that entry `index` of the plan's code lies at `start`, under the name of the first launch
/// that uses it. Does nothing unless `perf` started this process, or FUSEC_PERF_MAP is 1.
void announceToPerf(const Plan &plan, uint32_t index, const void *start, size_t bytes);

} // namespace fusec
