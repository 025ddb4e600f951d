#pragma once

#include "compiler/backends/halide/Interface.h"
#include "passes/schedule/stencil/Stencil.h"

namespace fusec::halide {

/// A stencil kernel for the CPU. `target` gives the instructions that may be used.
Pipeline describeStencil(const Stencil &stencil, StencilAttr schedule, const Target &target);

} // namespace fusec::halide
