// Decides while compiling what branches, loops and reads of sizes would decide at run time.
//
//   Before:  fuse.read_sizes ["k"] = (fuse.iota () -> (n + 1))
//            %y = fuse.if %true -> [k] { fuse.yield %a } else { fuse.yield %b }
//   After:   %y is %a, and n + 1 stands in place of k
//
// The declared bounds of a symbol that is replaced become requirements. What is left without a use
// is for `eraseDeadControl`.
#pragma once

#include "dialects/fuse/Fuse.h"

namespace fusec {

/// Whether anything has changed. If so, another round may find more.
bool foldControl(mlir::func::FuncOp function);

/// The value of a `tensor<i1>`, if it is the same in every call.
std::optional<bool> decideFlag(mlir::Value flag, const Ranges &ranges);

} // namespace fusec
