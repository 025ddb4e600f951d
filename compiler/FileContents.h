#pragma once

#include "runtime/MappedFile.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

namespace fusec {

/// Maps a large file, and reads a small one or a pipe.
inline llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>> readOrMap(const std::string &path) {
  uint64_t bytes = 0;
  bool reads = llvm::sys::fs::file_size(path, bytes) || bytes < leastMappedBytes;
  // Only both flags together keep LLVM from mapping.
  return llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/reads,
                                     /*IsVolatile=*/reads);
}

} // namespace fusec
