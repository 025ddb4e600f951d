// A matmul whose epilogue reads several parts of its columns, and stores results of one part's
// width. For two parts of 48 columns:
//
//   s0 = sum over d3 of h[d1, d3] * w[d3, d2]     part 0      d2 < 96, a column of the matmul
//   s1 = the same                                 part 1
//   y[d1*48 + d2] = s0 * sigmoid(s1)                          d2 < 48, a position in each part
//
// So N counts columns in the operands, and positions in the epilogue. Each part that is read has a
// `Contracted` node, with its number as `slot` and its width as `expr`.
#pragma once

#include "dialects/fuse/ColumnParts.h"
#include "passes/stages/Stages.h"

namespace fusec {

/// Nothing for any other kernel.
std::optional<ColumnParts> partsOf(const StagedKernel &kernel);

/// How many points of the domain share one evaluation of what varies along `axes`.
int64_t pointsPerEvaluation(const StagedKernel &kernel, AxisSet axes);

/// Only the CPU has such kernels. For another target, this takes those of saved IR apart.
void forgetColumnParts(mlir::func::FuncOp function);

} // namespace fusec
