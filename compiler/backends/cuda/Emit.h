// From a kernel's stages and one of its GPU schedules to what each thread does.
#pragma once

#include "compiler/backends/cuda/Point.h"

namespace fusec::gpu {

void emitRows(const Arguments &arguments, CudaRowsAttr schedule, unsigned phase);
void emitTransposes(const Arguments &arguments, CudaTransposeAttr schedule);
void emitSort(const Arguments &arguments, CudaSortAttr schedule, unsigned phase);
void emitTiles(const Arguments &arguments, CudaMatmulAttr schedule);

/// Makes the stores that follow the stages, at points whose axes are all bound.
void storeResults(const StagedKernel &kernel, llvm::MutableArrayRef<Point> points);

} // namespace fusec::gpu
