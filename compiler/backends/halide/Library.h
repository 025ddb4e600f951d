// libfusec-halide, which the first of these calls loads. Any thread may make them.
#pragma once

#include "compiler/backends/halide/Interface.h"
#include "runtime/support/Error.h"

namespace fusec::halide {

/// Why Halide cannot be used, with the remedy; nothing if it can.
std::optional<Error> findObstacle();

/// Such as "21.0.0". These three throw Error if there is an obstacle.
std::string version();
/// Changes with anything that changes the code which the library makes.
std::string identity();
/// Gives the pipeline's `output`.
std::string compile(const Pipeline &pipeline);

} // namespace fusec::halide
