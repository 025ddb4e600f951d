// Removes the branches, loops and reads of sizes that nothing needs, and the results and carried
// values of the others that nothing needs. A value that only feeds its own next step is dead too.
//
//   Before:  %a, %b = fuse.loop "t" to n (%a0, %b0) { ... }     return %a
//   After:   %a = fuse.loop "t" to n (%a0) { ... }              return %a
//
// An op is needed for its results or for its symbols. A `fuse.require` is needed if its block is.
#pragma once

#include "dialects/fuse/Fuse.h"

namespace fusec {

void eraseDeadControl(mlir::func::FuncOp function);

} // namespace fusec
