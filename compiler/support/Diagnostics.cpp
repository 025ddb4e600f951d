#include "compiler/support/Diagnostics.h"

#include "dialects/fuse/Fuse.h"

using namespace mlir;

namespace fusec {

ErrorCatcher::ErrorCatcher(MLIRContext &context, std::string file)
    : ScopedDiagnosticHandler(&context), file(std::move(file)) {
  context.printOpOnDiagnostic(false);
  setHandler([this](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error || first)
      return;
    Location location = diagnostic.getLocation();
    std::string where = describe(location);
    auto line = location->findInstanceOf<FileLineColLoc>();
    if (isa<UnknownLoc>(location))
      first.emplace(Place(this->file), diagnostic.str());
    else if (line && line.getFilename() == this->file && !location->findInstanceOf<NameLoc>())
      first.emplace(Place(where), diagnostic.str());
    else
      first.emplace(Place(this->file), fmt::format("{}: {}", where, diagnostic.str()));
  });
}

void ErrorCatcher::throwIfFailed(LogicalResult result) const {
  if (failed(result))
    throw first.value_or(Error(Place(file), "the model is not valid MLIR"));
}

} // namespace fusec
