#pragma once

#include "dialects/fuse/Fuse.h"
#include "runtime/memory/Tensor.h"

#include <span>
#include <vector>

namespace fusec {

/// Whether the tensor has a negative stride, which no compilation takes.
bool runsBackwards(const Tensor &tensor);
/// The inputs, with a row-major copy for each that runs backwards.
std::vector<Tensor> runningForwards(std::span<const Tensor> inputs);

/// The size of the last axis, if the tensor is a long list of a few numbers each, such as points in
/// space; otherwise 0. Only code for that very size can fill its lanes.
int64_t tinyRowLength(const Tensor &tensor);

/// Gives each argument the layout of its input, as `fuse.strides`, in terms that hold for other
/// sizes too: a transposed [m, n] gets strides [1, m], and a slice of rows gets a new symbol for
/// its pitch. A symbol that is a `tinyRowLength` becomes that number. The inputs match the
/// signature, and have no negative stride.
void adoptLayouts(mlir::func::FuncOp function, std::span<const Tensor> inputs);

} // namespace fusec
