// What can be told of an MLIR file without parsing it.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace fusec {

/// Throws Error for text that would overflow the stack of MLIR's parser, which has no limit.
void requireShallowNesting(llvm::StringRef contents, llvm::StringRef file);

/// What to do with a file that seems to be in a dialect that people have and we lack; else null.
const char *adviceOnDialect(llvm::StringRef contents);

} // namespace fusec
