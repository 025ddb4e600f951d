#pragma once

#include "passes/schedule/cpu/Target.h"
#include "runtime/plan/Plan.h"

#include "llvm/ADT/StringRef.h"

namespace fusec {

/// Joins the code and constants of a position-independent object file into one image, which the
/// runtime can load without LLVM. Throws Error if the object needs any outside symbol but those
/// of Routines.h, which are compiled for `target`.
Code linkImage(llvm::StringRef object, llvm::StringRef entry, const Target &target);

} // namespace fusec
