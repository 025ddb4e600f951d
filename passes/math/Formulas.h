// Which formula replaces which op.
#pragma once

#include "passes/math/Lanes.h"

#include <functional>

namespace fusec::numerics {

using Results = llvm::SmallVector<Lanes, 2>;
/// Takes the op for its types alone: f16 and bf16 operands arrive as f32.
using Formula = std::function<Results(mlir::Operation *, llvm::ArrayRef<Lanes>)>;

/// Null for an op that is fine as it is.
const Formula *formulaFor(mlir::Operation *op);

} // namespace fusec::numerics
