// Inputs and outputs of a storage type, such as int4, which the IR holds as i8.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace fusec {

/// On an argument or result of i8: the `toString` of the type that callers pass and get.
constexpr llvm::StringLiteral kStorageTypeAttr = "fusec.dtype";

} // namespace fusec
