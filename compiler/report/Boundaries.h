// What fusion has gained, and what would let it gain more.
#pragma once

#include "dialects/fuse/Fuse.h"

namespace fusec {

/// The bytes that the kernel's ops would also read and write if each ran alone.
Expr bytesSavedBy(KernelOp kernel);

/// What would remove a boundary, given the reason that fusion recorded for it. `producer` may be
/// null.
std::string_view remedyFor(Reason reason, KernelOp producer);

} // namespace fusec
