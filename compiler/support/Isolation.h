#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"

namespace fusec {

/// Runs a step of the compiler on this thread, whatever its host has made of the thread: on a deep
/// stack, in the default floating-point mode, and with `fork` held off. What would make LLVM end
/// the process is an exception instead. Throws before it starts if memory is nearly used up, or if
/// the host interrupts.
void isolated(llvm::function_ref<void()> step);

} // namespace fusec
