#pragma once

#include "compiler/report/Reports.h"

namespace fusec {

struct KernelTime {
  KernelOp kernel;
  double seconds;
};

/// Says whether the precision bf16 pays for a model whose kernels took these times, if that is in
/// question.
void addPrecisionAdvice(Report &report, const Compilation &compilation,
                        llvm::ArrayRef<KernelTime> times);

} // namespace fusec
