// A model that was compiled ahead of time, and the bytes that hold it.
#pragma once

#include "runtime/execution/Executable.h"

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace fusec {

/// An input whose values decided sizes, and so are built into the plan.
struct FixedInput {
  uint32_t index;
  /// Row-major.
  std::vector<uint8_t> contents;
};

struct Artifact {
  /// For messages.
  std::string name;
  std::string cpu;
  /// With all its code.
  Plan plan;
  Parameters weights;
  std::vector<FixedInput> fixedInputs;
  /// What the compiler needs to make up inputs. The runtime does not read it.
  std::string outline;
};

/// Weights lie at multiples of this from the start.
constexpr size_t artifactAlignment = 64;

/// An artifact's bytes, in pieces, so that the weights need not be copied.
class PackedArtifact {
public:
  explicit PackedArtifact(const Artifact &artifact);
  PackedArtifact(const PackedArtifact &) = delete;
  PackedArtifact &operator=(const PackedArtifact &) = delete;

  const std::vector<std::span<const uint8_t>> &pieces() const { return parts; }
  size_t size() const { return totalBytes; }

private:
  void append(std::span<const uint8_t> bytes);

  std::vector<uint8_t> head;
  std::vector<Tensor> weights;
  std::vector<std::span<const uint8_t>> parts;
  size_t totalBytes = 0;
};

/// The weights point into `bytes`, and get `owner`. Throws Error on bytes that are cut or corrupt,
/// or that need a later fusec.
Artifact unpackArtifact(std::span<const uint8_t> bytes, const std::shared_ptr<void> &owner);

} // namespace fusec
