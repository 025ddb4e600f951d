#pragma once

#include "runtime/plan/Plan.h"

namespace fusec {

/// Throws Error unless every id in the plan names something of the right kind. What passes can be
/// walked without further checks. The machine code itself has to be trusted.
void validate(const Plan &plan);

} // namespace fusec
