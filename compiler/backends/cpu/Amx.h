#pragma once

#include "compiler/backends/cpu/MicroKernelOps.h"

namespace fusec {

/// For tiles of 32 by 32 sums, whose rows lie `lhsStride` apart.
std::unique_ptr<MicroKernelOps> createAmxOps(CodeBuilder &builder, const TileOperands &operands);

} // namespace fusec
