#pragma once

#include "runtime/Executable.h"

#include <optional>
#include <span>
#include <vector>

namespace fusec {

/// Says why a valid plan cannot take these inputs, or else fills `sizes` with the value of every
/// SizeId. Throws Error if a size overflows.
std::optional<Mismatch> matchInputs(const Plan &plan, std::span<const Tensor> inputs,
                                    std::vector<int64_t> &sizes);

} // namespace fusec
