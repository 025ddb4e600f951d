// The ops of a graph as its user knows them.
#pragma once

#include "mlir/IR/Operation.h"

#include <string>

namespace fusec {

/// Whether `op` is a step of the model, and not a constant, a weight, a guard or a terminator.
bool isComputation(mlir::Operation &op);

/// What the user's model calls the source of an op. Any part may be empty.
///
/// A location holds them as `loc("node"("module"("file":1:0)))`. A node that is named by a path, as
/// exporters to ONNX name them, gives its module too.
struct Origin {
  explicit Origin(mlir::Location location);

  std::string node;
  std::string module;
  /// "model.py:14".
  std::string line;
};

} // namespace fusec
