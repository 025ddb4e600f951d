#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <string>

namespace fusec::gpu {

/// A generation of NVIDIA's GPUs. Its PTX also runs on every later one.
struct Architecture {
  /// The compute capability, times ten.
  unsigned capability;
  /// The oldest version of PTX that has it, times ten, so that old drivers serve.
  unsigned ptxVersion;
  /// What a block may have, on this and on every later generation.
  int64_t sharedBytes;

  /// "sm_80".
  std::string name() const { return "sm_" + std::to_string(capability); }
};

/// Oldest first.
llvm::ArrayRef<Architecture> architectures();
/// Null for an unknown name.
const Architecture *findArchitecture(llvm::StringRef name);
/// "sm_70, sm_75, ...", for messages.
std::string architectureNames();

} // namespace fusec::gpu
