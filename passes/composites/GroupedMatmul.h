// The matmul of a mixture of experts. The choices are sorted by their group, and a loop takes one
// matmul for the rows that chose each.
#pragma once

#include "passes/composites/Expansion.h"

namespace fusec::composites {

llvm::ArrayRef<Composite> groupedMatmulComposites();

} // namespace fusec::composites
