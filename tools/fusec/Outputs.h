// Keeps a command's outputs from replacing what it reads, and from mixing with earlier results.
#pragma once

#include "include/fusec/fusec.h"
#include "runtime/memory/Tensor.h"
#include "tools/fusec/Commands.h"

namespace fusec {

/// Throws Error if an output that the command names is a file that it reads. `program` adds its
/// external data and the files of its results; before it is compiled it is null.
void requireSourcesSpared(const Arguments &arguments, const fusec_program *program);

/// Writes 0.npy, 1.npy, ... to the output folder, all or none, and gives their paths.
std::vector<std::string> writeResults(const Arguments &arguments, const fusec_program *program,
                                      std::span<const Tensor> rowMajor);

} // namespace fusec
