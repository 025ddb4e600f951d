#pragma once

#include "passes/schedule/cpu/Target.h"
#include "runtime/plan/Plan.h"

namespace fusec {

/// Halide's LLVM may turn a loop into a call of `memcpy` or `memset`. An image may call no library,
/// so it brings its own. Nothing for any other name.
std::optional<Code> compileRoutine(llvm::StringRef name, const Target &target);

} // namespace fusec
