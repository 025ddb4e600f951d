#pragma once

#include "compiler/report/SampleInputs.h"
#include "runtime/capi/Handle.h"

namespace fusec {

/// Gives the request the input `name`, with `values` such as "true" or "2,3". Throws BadArgument.
void assumeInput(SampleRequest &request, const fusec_program &program, const std::string &name,
                 llvm::StringRef values);

} // namespace fusec
