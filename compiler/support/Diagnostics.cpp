#include "compiler/support/Diagnostics.h"

#include "dialects/fuse/Fuse.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec {

ErrorCatcher::ErrorCatcher(MLIRContext &context, std::string file)
    : ScopedDiagnosticHandler(&context), file(std::move(file)) {
  context.printOpOnDiagnostic(false);
  setHandler([this](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error || !message.empty())
      return;
    Location location = diagnostic.getLocation();
    std::string where = describe(location);
    if (isa<UnknownLoc>(location))
      message = fmt::format("{}: error: {}", this->file, diagnostic.str());
    else if (where.starts_with(this->file + ":"))
      message = fmt::format("{}: error: {}", where, diagnostic.str());
    else
      message = fmt::format("{}: error: {}: {}", this->file, where, diagnostic.str());
  });
}

void ErrorCatcher::throwIfFailed(LogicalResult result) const {
  if (failed(result))
    throw Error(message.empty() ? file + ": error: the model is not valid MLIR" : message);
}

} // namespace fusec
