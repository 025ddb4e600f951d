// What the planner needs to know of the results that `fuse-append-in-place` has rewritten.
#pragma once

#include "compiler/plan/SizeTable.h"
#include "dialects/fuse/Fuse.h"

namespace fusec {

/// Also defines the symbols for spare room, so the other symbols must be known. Throws Error.
std::vector<Tie> planTies(mlir::func::FuncOp function, SizeTable &sizes);

/// Whether the kernel that makes a tied result writes only after the elements of the argument, so
/// that other kernels may still read those.
bool onlyAppends(mlir::func::FuncOp function, const Tie &tie);

} // namespace fusec
