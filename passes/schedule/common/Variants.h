#pragma once

#include "dialects/fuse/Schedules.h"

namespace fusec {

/// Adds the variant that `make` gives, for the sizes at which no margin is negative. Does nothing
/// if there are no such sizes, or if the last variant applies to all.
void offerVariant(llvm::SmallVectorImpl<ScheduleAttr> &variants, llvm::ArrayRef<Expr> margins,
                  const Ranges &ranges, mlir::MLIRContext *context,
                  llvm::function_ref<ScheduleAttr(ConditionAttr when)> make);

void setVariants(KernelOp kernel, llvm::ArrayRef<ScheduleAttr> variants);

/// Whether the kernel is scheduled as a stencil.
bool isStencil(KernelOp kernel);
bool hasStencils(mlir::func::FuncOp function);

/// Whether any variant of the function's kernels joins stages.
bool takesOnePass(mlir::func::FuncOp function);
/// Has every variant run its stages one after the other.
void dropOnePass(mlir::func::FuncOp function);

} // namespace fusec
