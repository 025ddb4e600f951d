#pragma once

#include "passes/import/linalg/Loops.h"

namespace fusec::importing {

/// The whole part of a float that is worked out from sizes, as in `floor(height * 2.0)` for an
/// upsampling. It is guarded against sizes at which the floats would round.
std::optional<Expr> truncateSize(Loops &loops, mlir::Value real);

} // namespace fusec::importing
