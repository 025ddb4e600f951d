#pragma once

#include "compiler/support/Options.h"
#include "dialects/fuse/Fuse.h"

namespace fusec {

/// Marks the results that `options.ties` names with `fuse.extends`, in a graph that has just been
/// imported, and for an example of its inputs if `hasExample`. Throws Error.
void markTies(mlir::func::FuncOp function, const Options &options, bool hasExample);

} // namespace fusec
