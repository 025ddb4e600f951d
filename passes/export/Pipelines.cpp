#include "include/fusec/Passes.h"

#include "dialects/fuse/Fuse.h"
#include "passes/common/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

using namespace mlir;

namespace fusec {
namespace {

OpPassManager &onFunctions(OpPassManager &passes) {
  return passes.getOpAnchorName() == func::FuncOp::getOperationName() ? passes
                                                                      : passes.nest<func::FuncOp>();
}

/// Packing and schedules are left out: they are for our own kernels, and the host makes these.
void addFusion(OpPassManager &passes, bool explain) {
  OpPassManager &functions = onFunctions(passes);
  functions.addPass(createLowerTosaPass());
  functions.addPass(createImportLinalgPass({.explain = explain}));
  functions.addPass(createExpandCompositesPass());
  functions.addPass(createSimplifyPass());
  functions.addPass(createFuseKernelsPass());
}

struct FuseOptions : PassPipelineOptions<FuseOptions> {
  Option<bool> explain{*this, "explain", llvm::cl::desc("Say why each op that stays does so")};
};

} // namespace

void addFusePasses(OpPassManager &passes) { addFusion(passes, /*explain=*/false); }

void addLowerPasses(OpPassManager &passes) {
  onFunctions(passes).addPass(createLowerToLoopsPass());
}

void registerPipelines() {
  static const PassPipelineRegistration<FuseOptions> fuse(
      "fusec-fuse", "Fuse linalg, TOSA, tensor, arith and math ops into kernels",
      [](OpPassManager &passes, const FuseOptions &options) {
        addFusion(passes, options.explain);
      });
  static const PassPipelineRegistration<> lower(
      "fusec-lower", "Write each kernel as one loop nest in upstream's dialects", addLowerPasses);
}

void registerDialect(DialectRegistry &registry) { registry.insert<FuseDialect>(); }

} // namespace fusec
