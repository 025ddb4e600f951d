// The memory of a call, found by going through the call with no memory and no kernels. The code
// that allocates is the real call's, so the two cannot part.
#pragma once

#include "runtime/execution/Executable.h"

namespace fusec {

/// The most bytes that a first call with inputs shaped like these holds at once. On the CPU that is
/// what it asks its allocator for. On a device it is all that lies there, weights and inputs too.
/// No data is read, and `threads` is as for Executable. Throws Error.
///
/// Late sizes count with their estimates, and both sides of a branch as taken.
int64_t peakBytesOfCall(const Plan &plan, const Parameters &parameters, unsigned threads,
                        std::span<const Tensor> inputs);

} // namespace fusec
