// What is done to libHalide.so as it lies in the host's memory.
#pragma once

// NOLINTBEGIN(readability-identifier-naming)
// libHalide.so has no version in its name or its functions, but it holds a copy of its header.
extern "C" __attribute__((visibility("default")))
const char halide_internal_runtime_header_HalideRuntime_h[];
// NOLINTEND(readability-identifier-naming)

namespace fusec::halide {

/// A compile maps up to 70 MB of Halide's code, which no kernel needs, into the host's resident
/// set. The pages stay in the page cache; mapping them again slows the next compile by 5%.
void releaseHalidesCode();

} // namespace fusec::halide
