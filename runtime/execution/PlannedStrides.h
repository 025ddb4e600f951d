#pragma once

#include "runtime/execution/Executable.h"

namespace fusec {

/// As Executable::run, on a copy of each input that has other strides than the plan assumes. An
/// update in place is copied back, if the input is on the host. The inputs match the signature.
std::variant<std::vector<Tensor>, Mismatch>
runWithPlannedStrides(const Executable &executable, std::span<const Tensor> inputs, CallSeed seed);

} // namespace fusec
