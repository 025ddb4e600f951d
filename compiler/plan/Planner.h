#pragma once

#include "compiler/backends/common/Backend.h"
#include "compiler/plan/SizeTable.h"
#include "dialects/fuse/Fuse.h"
#include "runtime/plan/Plan.h"

namespace fusec {

struct PlannedFunction {
  /// Its code is still empty.
  Plan plan;
  /// How to make each entry of Plan::code. They refer to the function's ops.
  std::vector<KernelRecipe> recipes;
  /// By the name of the launch.
  std::map<std::string, KernelOp, std::less<>> kernels;
  SizeTable::Symbols symbols;
};

/// Plans a function of scheduled kernels. Throws Error.
PlannedFunction planFunction(mlir::func::FuncOp function, const Backend &backend);

} // namespace fusec
