#pragma once

#include "runtime/support/Error.h"

#include "mlir/Pass/Pass.h"

#include <functional>
#include <optional>
#include <string>

namespace fusec {

/// Why Halide cannot be used, if it cannot. Asked only once a stencil is worth it.
using HalideObstacle = std::function<std::optional<Error>()>;

/// With `always`, the cost model has no say.
std::unique_ptr<mlir::Pass> createFuseStencilsPass(llvm::StringRef cpu = "x86-64-v3",
                                                   bool always = false,
                                                   HalideObstacle obstacle = nullptr);

} // namespace fusec
