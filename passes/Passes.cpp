#include "passes/Passes.h"

#include "mlir/Pass/PassRegistry.h"

namespace fusec {

void registerPasses() {
  mlir::registerPass(createExpandCompositesPass);
  mlir::registerPass([] { return createExpandMathPass(); });
}

} // namespace fusec
