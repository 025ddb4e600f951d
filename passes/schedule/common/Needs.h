#pragma once

#include "dialects/expr/Expr.h"

namespace fusec {

/// What the runtime must provide for one variant of a kernel.
struct Needs {
  Exprs phaseTasks;
  Expr scratchBytes;
  Expr partialBytes;
  /// On a GPU, for each phase.
  llvm::SmallVector<unsigned, 4> phaseThreads;
};

} // namespace fusec
