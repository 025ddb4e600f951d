#include "compiler/Pipeline.h"

#include "compiler/Diagnostics.h"
#include "compiler/PendingFile.h"
#include "passes/Passes.h"
#include "runtime/Error.h"
#include "runtime/Interrupt.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;

namespace fusec {
namespace {

class Stages {
public:
  Stages(func::FuncOp function, const Options &options, const std::string &file)
      : function(function), options(options), errors(*function.getContext(), file) {}

  void run(StringRef name, std::unique_ptr<Pass> pass) {
    stopIfInterrupted();
    PassManager passes(function.getContext(), func::FuncOp::getOperationName());
    passes.enableVerifier(false);
    passes.addPass(std::move(pass));
    errors.throwIfFailed(passes.run(function));
    record(name);
  }

  void record(StringRef name) {
    if (options.verifyStages)
      errors.throwIfFailed(verify(function));
    if (!options.verifyStages && options.saveGraphs.empty())
      return;
    std::string text;
    llvm::raw_string_ostream stream(text);
    function.print(stream, OpPrintingFlags().enableDebugInfo().useLocalScope());
    if (!options.saveGraphs.empty())
      save(fmt::format("{}/{}-{}.mlir", options.saveGraphs, count++, name.str()), text);
    if (options.verifyStages)
      errors.throwIfFailed(
          success(static_cast<bool>(parseSourceString<ModuleOp>(text, function.getContext()))));
  }

private:
  void save(const std::string &path, StringRef text) const {
    if (std::error_code error = llvm::sys::fs::create_directories(options.saveGraphs))
      fail("{}: error: cannot save the graph: {}; choose a folder that can be written", path,
           error.message());
    PendingFile file(path);
    file.write(file.draft(), std::array<std::string_view, 2>{text, "\n"});
    file.publish();
  }

  func::FuncOp function;
  const Options &options;
  ErrorCatcher errors;
  unsigned count = 0;
};

} // namespace

OwningOpRef<func::FuncOp> runPipeline(func::FuncOp function, const Backend &backend,
                                      const Options &options, const std::string &file) {
  Stages stages(function, options, file);
  stages.record("imported");
  // Schedules in the input may be for another target, and a stencil is known by its schedule.
  function.walk([](KernelOp kernel) { kernel.removeVariantsAttr(); });
  stages.run("expanded", createExpandCompositesPass());
  OwningOpRef<func::FuncOp> unfused = function.clone();
  stages.run("strided", createApplyStridesPass());
  stages.run("simplified", createSimplifyPass());
  // After simplification, which composes the views between a weight and its matmul.
  if (std::unique_ptr<Pass> packing = backend.createPackPass())
    stages.run("packed", std::move(packing));
  stages.run("fused", createFuseKernelsPass(options.fuse));
  if (std::unique_ptr<Pass> joining = backend.createStencilPass())
    stages.run("stencils", std::move(joining));
  stages.run("scheduled", backend.createSchedulePass());
  return unfused;
}

} // namespace fusec
