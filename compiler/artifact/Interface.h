// The C functions of an artifact. NAME_load gives its bytes to fusec_load_memory, and each of the
// others is a function of runtime.h under the artifact's name, so that two artifacts never clash.
#pragma once

#include "runtime/artifact/Artifact.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace fusec {

struct ForwardedFunction {
  /// What follows `fusec_` or `NAME_`.
  llvm::StringLiteral suffix;
  /// In C, with `$` for the artifact's name.
  llvm::StringLiteral declaration;
};
llvm::ArrayRef<ForwardedFunction> forwardedFunctions();

/// Whether this is a C identifier whose functions cannot be fusec's own.
bool isArtifactName(llvm::StringRef name);
/// "mini_lm" for "out/mini-lm.so".
std::string artifactNameFor(llvm::StringRef path);

/// How every header begins.
constexpr llvm::StringLiteral kHeaderMark = "/* Written by `fusec compile`.";
/// It needs no header of fusec's.
std::string headerOf(const Artifact &artifact);

} // namespace fusec
