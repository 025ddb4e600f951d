#pragma once

#include "passes/schedule/cpu/MicroKernel.h"

namespace fusec {

/// With more columns, the lanes of a matmul take those even if its weights are on the left.
constexpr int64_t kMostColumnsForLeftPanels = 63;

/// The load that an operand of a matmul is, or widens, if it lies in memory as the micro-kernel
/// reads panels of `width` points along `axis`, the last one whole.
std::optional<NodeId> findPanels(const StagedKernel &kernel, const MicroKernel &micro,
                                 NodeId operand, MatmulAxis axis, int64_t width);

} // namespace fusec
