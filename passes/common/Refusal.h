#pragma once

#include "dialects/fuse/Fuse.h"

#include <string>

namespace fusec {

/// Why ops do not share a kernel. Code decides by `reason`; `detail` is for people.
struct Refusal {
  Reason reason = Reason::Unknown;
  std::string detail;
};

/// For each operand, why its producer is not part of the kernel. Without a producer there is no
/// detail.
llvm::SmallVector<Refusal> boundariesOf(KernelOp kernel);
void setBoundaries(KernelOp kernel, llvm::ArrayRef<Refusal> refusals);

} // namespace fusec
