#pragma once

#include "passes/fusion/CostModel.h"
#include "passes/fusion/Switches.h"

#include "mlir/Pass/Pass.h"

namespace fusec {

/// Adds to `log`, which must outlive the pass's run.
std::unique_ptr<mlir::Pass> createFuseKernelsPass(bool merge, const CostModel &costs,
                                                  const FusionSwitches &switches, FusionLog &log);

} // namespace fusec
