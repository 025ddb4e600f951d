#pragma once

#include "include/fusec/fusec.h"
#include "runtime/memory/DLPack.h"
#include "tools/fusec/Commands.h"

#include <vector>

namespace fusec {

/// What `--input` gives: one entry per input of the model, in its type, and null where none was
/// given. Notes go to standard error. Throws Error.
std::vector<ManagedTensor> readInputs(const Arguments &arguments, const fusec_program *program);

} // namespace fusec
