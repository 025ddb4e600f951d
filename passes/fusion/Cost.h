#pragma once

#include "passes/fusion/CostModel.h"
#include "passes/stages/Stages.h"

namespace fusec {

/// Estimated cycles for one launch at typical sizes: its overhead, bytes and arithmetic. A value
/// computed at several indices, or again for each row, is paid for each time. The multiplications
/// of a matmul are left out, since no choice of fusion changes them.
double estimateCycles(const StagedKernel &kernel, const CostModel &costs);

/// The size of a tensor at typical sizes.
double typicalBytes(mlir::Value tensor, const Ranges &ranges);

} // namespace fusec
