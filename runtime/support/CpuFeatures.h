#pragma once

#include <string_view>

namespace fusec {

/// Whether both this CPU and the operating system support a feature, named as LLVM does: "avx2".
/// Knows the features of x86-64 up to level v4, and "neon". Any other name gives false.
bool hostSupports(std::string_view llvmFeatureName);

} // namespace fusec
