// Cuts a model that goes wrong down to the few ops that it takes.
#pragma once

#include "compiler/verify/diagnosis/Snapshots.h"

namespace fusec {

/// It holds no name and no tensor of the model, only scalar constants.
struct Reproducer {
  /// MLIR.
  std::string text;
  size_t opCount = 0;
  /// Made-up values with which it fails. None if only the model's own will do.
  std::optional<std::vector<Tensor>> inputs;
  Options options;
};

/// The search starts from the ops of `nodes` if they are enough. Gives nothing if the fault needs
/// more than the graph, such as the layout of a result.
std::optional<Reproducer> reduce(const Snapshots &snapshots, const Options &options,
                                 llvm::ArrayRef<std::string> nodes);

/// Writes repro.mlir and its inputs to `folder`, or if that is empty to a new temporary one, and
/// gives the path of the first. Throws Error.
std::string save(const Reproducer &reproducer, const std::string &folder);

} // namespace fusec
