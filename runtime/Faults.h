#pragma once

#include "runtime/Plan.h"

namespace fusec {

/// Throws the Error for a fault that a kernel met. `value` is the offending index, and `sizes` has
/// the value of every SizeId.
[[noreturn]] void reportFault(const Fault &fault, int64_t value, std::span<const int64_t> sizes);

} // namespace fusec
