// Runs kernels on the threads of an OpenMP runtime that the process has loaded anyway.
#pragma once

#include "runtime/threads/ThreadPool.h"

namespace fusec {

/// Null unless a runtime with GNU's interface, which LLVM's and Intel's offer too, is among the
/// process's global symbols. Nothing is loaded. Null in a forked child too, where libgomp hangs.
LentThreads::Runner findOpenMp();

/// The size of that runtime's teams, or 0 if there is none. The affinity would not do: under
/// OMP_PROC_BIND it is one core.
unsigned openMpTeamSize();

} // namespace fusec
