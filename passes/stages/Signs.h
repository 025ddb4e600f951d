#pragma once

#include "passes/stages/Stages.h"

namespace fusec {

/// Whether a float node is an element less the maximum of its row, as in a softmax. It is then at
/// most 0, or NaN.
bool isDistanceBelowPeak(const StagedKernel &kernel, NodeId id);

} // namespace fusec
