// Chooses how a GPU runs a kernel.
#pragma once

#include "dialects/fuse/Schedules.h"
#include "passes/schedule/cuda/Architecture.h"
#include "passes/stages/Lowering.h"

#include "mlir/Pass/Pass.h"

namespace fusec::gpu {

/// The stages that GPU schedules refer to.
std::variant<StagedKernel, Refusal> stagesOf(KernelOp kernel);

/// Guarded variants, of which the first that applies runs. The last applies to all sizes.
llvm::SmallVector<ScheduleAttr> scheduleKernel(const StagedKernel &kernel,
                                               const Architecture &architecture,
                                               mlir::MLIRContext *context);

std::unique_ptr<mlir::Pass> createSchedulePass(llvm::StringRef architecture = "sm_80");

} // namespace fusec::gpu
