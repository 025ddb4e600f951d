// How a kernel's rows map to OpenCL's work-groups. With `along_row` a group shares one row, and
// with `across_rows` each item takes a row of its own.
#pragma once

#include "compiler/backends/halide/Interface.h"
#include "passes/stages/Stages.h"

namespace fusec::opencl {

/// Why the kernel must run on the CPU, if it must.
std::optional<std::string> findHostReason(const StagedKernel &kernel, bool hasF64);

llvm::SmallVector<ScheduleAttr> scheduleWorkGroups(const StagedKernel &kernel);
Expr countWorkGroups(const StagedKernel &kernel, ScheduleAttr schedule);
halide::Pipeline describeKernel(const StagedKernel &kernel, ScheduleAttr schedule);

} // namespace fusec::opencl
