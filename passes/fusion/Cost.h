#pragma once

#include "passes/stages/Stages.h"

namespace fusec {

/// Estimated cycles for one launch at typical sizes: its overhead, bytes and arithmetic. A value
/// computed at several indices, or again for each row, is paid for each time. The multiplications
/// of a matmul are left out, since no choice of fusion changes them.
double estimateCycles(const StagedKernel &kernel);
/// The same for so many bytes to and from memory, and so much arithmetic in units of `Node::cost`.
double estimateCycles(double bytes, double additions);

/// The size of a tensor at typical sizes.
double typicalBytes(mlir::Value tensor, const Ranges &ranges);

} // namespace fusec
