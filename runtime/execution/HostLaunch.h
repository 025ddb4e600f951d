#pragma once

#include "runtime/execution/CodeTable.h"

namespace fusec {

/// Whether a launch of a device's plan runs on the CPU, because the device has no kernel for it.
bool runsOnHost(const Launch &launch);

/// Runs such a launch on `buffers` in host memory. `code` must have its phases loaded, `sizes` has
/// the value of every SizeId, and `threads` is as for Executable. Throws Error.
void launchOnHost(const Launch &launch, const CodeTable &code, std::vector<void *> buffers,
                  std::span<const int64_t> sizes, unsigned threads);

} // namespace fusec
