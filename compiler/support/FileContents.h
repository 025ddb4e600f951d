#pragma once

#include "runtime/memory/WeightFile.h"

#include "llvm/Support/MemoryBuffer.h"

namespace fusec {

using FileContents = llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>>;

/// A copy of a file or a pipe. Throws OutOfMemory.
FileContents readFile(const std::string &path);
/// For a dry run, which looks at little of a file. Nothing may go on pointing into it, since it
/// changes with the file.
FileContents mapFile(const std::string &path);

/// What `readFile` has put a large file in; otherwise null.
const WeightFile *weightFileOf(const llvm::MemoryBuffer &contents);

} // namespace fusec
