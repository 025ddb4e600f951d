#pragma once

#include "passes/schedule/Target.h"
#include "runtime/artifact/Artifact.h"

#include "llvm/Support/raw_ostream.h"

namespace fusec {

/// The CPU that loads an artifact for this CPU or GPU.
const Target &hostOf(llvm::StringRef target);

/// A position-independent ELF object with an artifact and its C functions. It needs only functions
/// of runtime.h, which every later runtime has too, so another version's links and gives a message.
class ObjectFile {
public:
  explicit ObjectFile(const Artifact &artifact);

  void write(llvm::raw_ostream &os) const;

private:
  PackedArtifact contents;
  /// All that comes before the contents.
  std::string front;
};

} // namespace fusec
