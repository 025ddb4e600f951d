// Artifacts in ELF files. The file is only read as data, so none of it has to suit this machine or
// this version before that is checked.
#pragma once

#include "runtime/artifact/Artifact.h"

#include <optional>
#include <string_view>

namespace fusec {

constexpr std::string_view artifactSection = ".fusec";

/// Where the header of `artifactSection` is in a 64-bit ELF file, if it has one.
std::optional<size_t> findArtifactSection(std::span<const uint8_t> file);

/// From an object or a shared library, or from the contents of its section. The weights point into
/// `bytes`. Both throw Error.
Artifact readArtifact(std::span<const uint8_t> bytes, const std::shared_ptr<void> &owner);
/// The weights lie in a WeightFile.
Artifact readArtifactFile(const std::string &path);

} // namespace fusec
