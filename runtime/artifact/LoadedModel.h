#pragma once

#include "runtime/artifact/Artifact.h"

namespace fusec {

/// An artifact, ready to be called from any number of threads. Where the JIT would compile again,
/// it copies an input that has other strides, and refuses the rest. Members throw Error.
class LoadedModel {
public:
  /// `threads` is as for Executable. `device` is for CUDA. `seed` makes random numbers repeatable.
  LoadedModel(Artifact artifact, unsigned threads, int32_t device = 0,
              std::optional<uint64_t> seed = std::nullopt);

  const Executable &executable() const { return code; }
  const std::string &outline() const { return outlineText; }
  std::vector<Tensor> run(std::span<const Tensor> inputs) const;

private:
  void requireFixedValues(std::span<const Tensor> inputs) const;

  Executable code;
  std::vector<FixedInput> fixedInputs;
  std::string outlineText;
  SeedSequence seeds;
};

} // namespace fusec
