#pragma once

#include "dialects/Fuse.h"
#include "runtime/Tensor.h"

#include <span>

namespace fusec {

/// Gives each argument the layout of its input, as `fuse.strides`, in terms that hold for other
/// sizes too: a transposed [m, n] gets strides [1, m], and a slice of rows gets a new symbol for
/// its pitch. The inputs match the signature, and have no negative stride.
void adoptLayouts(mlir::func::FuncOp function, std::span<const Tensor> inputs);

} // namespace fusec
