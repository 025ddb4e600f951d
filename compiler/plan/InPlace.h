#pragma once

#include "passes/stages/Stages.h"

namespace fusec {

/// Whether buffer `result` of a kernel may be the memory of its buffer `operand`: each element is
/// then read only at the point that overwrites it, and before that happens.
bool mayOverwrite(const StagedKernel &kernel, unsigned operand, unsigned result);

} // namespace fusec
