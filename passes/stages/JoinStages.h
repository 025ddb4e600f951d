// Joins a stage to the one before it, so that a row is read once less.
//
//   Before:  stage 0:  top   = max of x
//            stage 1:  total = sum of exp(x - top)
//   After:   stage 0:  top   = max of x
//                      total = sum of exp(x - top), rescaled whenever the maximum so far grows
//
// It looks at nodes, so a softmax that is written out gains as the composite does. A joined
// reduction costs more arithmetic, and so each variant of a kernel decides whether to ask for this.
#pragma once

#include "passes/stages/Stages.h"

namespace fusec {

/// A stage goes only if each of its reductions has one of the forms of `Join`. Nodes keep their
/// numbers, so the kernel's symbols and faults stay as they were. No other rewrite may follow.
StagedKernel joinStages(StagedKernel kernel);
/// Whether that would remove a stage.
bool canJoinStages(const StagedKernel &kernel);

} // namespace fusec
