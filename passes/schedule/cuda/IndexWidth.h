#pragma once

#include "passes/stages/Stages.h"

namespace fusec::gpu {

/// Margins, none of which is negative if 32 bits hold the kernel's index arithmetic.
Exprs narrowIndexMargins(const StagedKernel &kernel);

} // namespace fusec::gpu
