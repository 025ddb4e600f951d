#pragma once

#include "llvm/Support/MemoryBuffer.h"

namespace fusec {

/// Maps a large file, and reads a small one or a pipe. Throws OutOfMemory.
llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>> readOrMap(const std::string &path);

} // namespace fusec
