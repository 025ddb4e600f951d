#pragma once

#include "llvm/ADT/StringRef.h"

namespace fusec {

/// On an `arith.muli` of i32: both operands fit an i16, and one is never negative. x86 has a
/// cheaper instruction for such factors.
constexpr llvm::StringLiteral kSmallFactorsAttr = "fuse.small_factors";

} // namespace fusec
