// Maps a kernel's stages to loops and vector lanes.
#pragma once

#include "compiler/backends/cpu/Position.h"
#include "passes/schedule/cpu/MicroKernel.h"

namespace fusec {

/// The body of a kernel without a matmul.
void emitRows(const KernelArguments &arguments, ScheduleAttr schedule, unsigned phase);
/// The body of a kernel with one.
void emitTiles(const KernelArguments &arguments, ScheduleAttr schedule, const MicroKernel &micro);

} // namespace fusec
