#pragma once

#include <cstdint>

namespace fusec {

/// The most elements of a row that is sorted, so that a position and a key can share 64 bits.
constexpr int64_t kLongestSort = INT32_MAX;

} // namespace fusec
