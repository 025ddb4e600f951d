#pragma once

#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

#include <optional>
#include <string>

namespace fusec {

/// An object file, unless LLVM may have miscompiled it. LLVM 22 gives some `vpternlog` instructions
/// that merge under a mask the wrong truth table (llvm-project issue 157929). The remedy is to
/// compile the module afresh without AVX-512.
std::optional<std::string> generateSoundObject(llvm::Module &module, llvm::TargetMachine &machine);

} // namespace fusec
