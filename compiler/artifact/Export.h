// `fusec compile --emit=object` and `--emit=shared`.
#pragma once

#include "compiler/driver/Program.h"
#include "runtime/artifact/Artifact.h"

#include <optional>
#include <span>
#include <string>

namespace fusec {

/// With all the code and weights. Given `example` inputs, whose data may be null unless it decides
/// a size, the assumptions are those that hold for them. Throws Error.
Artifact makeArtifact(const Program &program, std::optional<std::span<const Tensor>> example,
                      std::string name);

enum class Container : uint8_t { Object, SharedLibrary };

/// Writes the artifact to `path` and its C header beside it, both or neither. Throws Error.
void writeArtifact(const Artifact &artifact, Container container, const std::string &path);

} // namespace fusec
