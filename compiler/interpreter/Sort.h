#pragma once

#include "compiler/interpreter/Bounded.h"
#include "dialects/fuse/Fuse.h"

namespace fusec::reference {

/// A position is unknown if the errors of the elements could put another in its place.
Bounded sort(SortOp op, const Bounded &input, const Sizes &sizes);

} // namespace fusec::reference
