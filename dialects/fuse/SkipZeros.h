#pragma once

#include "mlir/IR/Operation.h"

namespace fusec {

/// On a `fuse.contract` of floats: a zero in the first operand adds nothing to a sum, even where it
/// meets an infinity or NaN. Attention needs that of the keys that it hides. It is no inherent
/// attribute, since one more would change the op's bytecode.
constexpr llvm::StringLiteral kSkipZerosAttr = "fuse.skip_zeros";

inline bool skipsZeros(mlir::Operation *contract) { return contract->hasAttr(kSkipZerosAttr); }

} // namespace fusec
