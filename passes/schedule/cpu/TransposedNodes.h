#pragma once

#include "passes/stages/Stages.h"

namespace fusec {

/// What an elementwise kernel computes with lanes along `otherAxis`, and then transposes in blocks:
/// the loads that are scattered along `vectorAxis` and contiguous along that one. Where several
/// such loads, or padded ones, go into one value, it is that value.
llvm::SmallVector<NodeId> transposedNodes(const StagedKernel &kernel, unsigned vectorAxis,
                                          unsigned otherAxis);

/// Whether those leave no load and no store scattered.
bool transposesAll(const StagedKernel &kernel, unsigned vectorAxis, unsigned otherAxis);

} // namespace fusec
