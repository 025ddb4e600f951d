// Maps a kernel's stages to loops and vector lanes.
#pragma once

#include "compiler/backends/cpu/Position.h"

namespace fusec {

/// The body of a kernel without a matmul.
void emitRows(const KernelArguments &arguments, CpuRowsAttr schedule, unsigned phase);
/// The body of a kernel with one.
void emitTiles(const KernelArguments &arguments, CpuMatmulAttr schedule);
/// The same, where the weights are packed levels.
void emitPacked(const KernelArguments &arguments, CpuPackedMatmulAttr schedule, unsigned phase);
/// The body of a kernel that sorts.
void emitSort(const KernelArguments &arguments, CpuSortAttr schedule, unsigned phase);

} // namespace fusec
