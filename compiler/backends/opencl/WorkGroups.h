// How a kernel's rows map to OpenCL's work-groups.
#pragma once

#include "compiler/backends/halide/Interface.h"
#include "dialects/fuse/Schedules.h"
#include "passes/stages/Stages.h"

namespace fusec::opencl {

/// Why the kernel must run on the CPU, if it must.
std::optional<std::string> findHostReason(const StagedKernel &kernel, bool hasF64);

llvm::SmallVector<ScheduleAttr> scheduleWorkGroups(const StagedKernel &kernel);
Expr countWorkGroups(const StagedKernel &kernel, OpenClScheduleAttr schedule);
halide::Pipeline describeKernel(const StagedKernel &kernel, OpenClScheduleAttr schedule);

} // namespace fusec::opencl
