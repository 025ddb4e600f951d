#pragma once

#include "runtime/plan/Plan.h"

namespace fusec {

/// Throws the Error for a fault that a kernel met. `value` is the offending index, and `sizes` has
/// the value of every SizeId.
[[noreturn]] void reportFault(const Fault &fault, int64_t value, std::span<const int64_t> sizes);

/// Kernels also read from scratch where they need an address that is safe.
constexpr int64_t leastScratchBytes = 512;

/// Throws the Error for a status other than 0 from a CPU kernel of `launch`.
[[noreturn]] void reportStatus(const Launch &launch, int32_t status, const std::byte *scratch,
                               std::span<const int64_t> sizes);

/// Calls a CPU kernel of `launch`, and throws the Error for the fault that it returns, if any.
/// UBSan would look for a type signature in front of the generated code.
[[clang::no_sanitize("function")]] inline void
runKernel(const Launch &launch, KernelFunction kernel, void *const *buffers,
          const int64_t *ownSizes, int64_t begin, int64_t end, std::byte *scratch,
          std::span<const int64_t> sizes) {
  if (int32_t status = kernel(buffers, ownSizes, begin, end, scratch))
    reportStatus(launch, status, scratch, sizes);
}

} // namespace fusec
