#pragma once

#include "runtime/support/Error.h"

#include "mlir/IR/Diagnostics.h"

#include <optional>
#include <string>

namespace fusec {

/// While it exists, keeps the first error that MLIR reports, to be thrown once MLIR has returned.
class ErrorCatcher : mlir::ScopedDiagnosticHandler {
public:
  /// `file` names the model in a message whose location does not.
  ErrorCatcher(mlir::MLIRContext &context, std::string file);

  void throwIfFailed(mlir::LogicalResult result) const;

private:
  std::string file;
  std::optional<Error> first;
};

} // namespace fusec
