#pragma once

#include "passes/schedule/cpu/Target.h"
#include "runtime/artifact/Artifact.h"

namespace fusec {

/// That of the CPU that loads an artifact for this CPU or GPU.
Architecture architectureOf(llvm::StringRef target);

/// A position-independent ELF object with an artifact and its C functions. It needs only functions
/// of runtime.h, which every later runtime has too, so another version's links and gives a message.
class ObjectFile {
public:
  explicit ObjectFile(const Artifact &artifact);

  /// The file, in order. They point into this object.
  std::vector<std::string_view> pieces() const;

private:
  PackedArtifact contents;
  /// All that comes before the contents.
  std::string front;
};

} // namespace fusec
