#include "compiler/driver/Pipeline.h"

#include "compiler/support/Diagnostics.h"
#include "compiler/support/PendingFile.h"
#include "compiler/support/SourceFiles.h"
#include "passes/common/Passes.h"
#include "passes/fusion/FuseKernels.h"
#include "runtime/support/Error.h"
#include "runtime/support/Interrupt.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <fstream>

using namespace mlir;

namespace fusec {
namespace {

struct PipelineStage {
  StringRef name;
  /// Null for the first, and once it has run.
  std::unique_ptr<Pass> pass;
};

std::vector<PipelineStage> stagesFor(const Backend &backend, const Options &options,
                                     FusionLog &log) {
  const FusionSwitches &switches = options.disabled;
  std::vector<PipelineStage> stages;
  auto add = [&](StringRef name, std::unique_ptr<Pass> pass) {
    if (pass)
      stages.push_back({name, std::move(pass)});
  };
  // kSavedGraphNames lists these names too.
  stages.push_back({"imported"});
  add("expanded", createExpandCompositesPass(backend.skipsDiscardedRows()));
  add("strided", createApplyStridesPass());
  add("simplified", createSimplifyPass());
  // After simplification, which composes the views between a weight and its matmul.
  if (switches.allow(FusionKind::Pack))
    add("packed", backend.createPackPass());
  add("fused", createFuseKernelsPass(options.fuse, switches, log));
  if (switches.allow(FusionKind::Stencil))
    add("stencils", backend.createStencilPass());
  add("scheduled", backend.createSchedulePass());
  return stages;
}

constexpr std::string_view kResumeMark = "// To resume: fusec-opt";

/// A comment with the passes that are left, as far as fusec-opt has them.
std::string sayHowToResume(ArrayRef<PipelineStage> rest) {
  SmallVector<std::string> passes;
  for (const PipelineStage &stage : rest) {
    if (stage.pass->getArgument().empty())
      break;
    llvm::raw_string_ostream stream(passes.emplace_back());
    stage.pass->printAsTextualPipeline(stream);
  }
  if (passes.empty())
    return fmt::format("{}\n", kResumeMark);
  return fmt::format("{} --pass-pipeline='builtin.module(func.func({}))'\n", kResumeMark,
                     llvm::join(passes, ","));
}

/// An earlier compile may have had other stages, or got further than this one will.
void removeSavedGraphs(const Options &options) {
  std::vector<std::string> earlier = filesNamed(kSavedGraphNames, options.saveGraphs);
  for (const std::string &path : earlier)
    requireNotSource(path, options.sourceFiles);
  for (const std::string &path : earlier) {
    std::string line;
    if (llvm::sys::fs::get_file_type(path, /*Follow=*/false) ==
            llvm::sys::fs::file_type::regular_file &&
        std::getline(std::ifstream(path), line) && line.starts_with(kResumeMark))
      std::ignore = llvm::sys::fs::remove(path);
  }
}

void save(const std::string &folder, const std::string &name, StringRef text) {
  std::string path = fmt::format("{}/{}.mlir", folder, name);
  if (std::error_code error = llvm::sys::fs::create_directories(folder))
    fail("{}: error: cannot save the graph: {}; choose a folder that can be written", path,
         error.message());
  PendingFile file(path);
  file.write(file.draft(), std::array<std::string_view, 2>{text, "\n"});
  file.publish();
}

LogicalResult run(std::unique_ptr<Pass> pass, func::FuncOp function) {
  stopIfInterrupted();
  PassManager passes(function.getContext(), func::FuncOp::getOperationName());
  passes.enableVerifier(false);
  passes.addPass(std::move(pass));
  return passes.run(function);
}

LogicalResult verifyAndParseAgain(func::FuncOp function) {
  return success(succeeded(verify(function)) &&
                 parseSourceString<ModuleOp>(printStage(function), function.getContext()));
}

} // namespace

std::string printStage(Operation *function) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  function->print(stream, OpPrintingFlags().enableDebugInfo().useLocalScope());
  return text;
}

PipelineRecord runPipeline(func::FuncOp function, const Backend &backend, const Options &options,
                           const std::string &file) {
  PipelineRecord record;
  ErrorCatcher errors(*function.getContext(), file);
  // Schedules in the input may be for another target, and a stencil is known by its schedule.
  function.walk([](KernelOp kernel) { kernel.removeVariantsAttr(); });
  std::vector<PipelineStage> stages = stagesFor(backend, options, record.fusions);
  if (!options.saveGraphs.empty())
    removeSavedGraphs(options);
  for (auto [index, stage] : llvm::enumerate(stages)) {
    // A stencil could join again what a switch has kept apart.
    if (stage.pass && (stage.name != "stencils" || record.fusions.usedSwitches.empty()))
      errors.throwIfFailed(run(std::move(stage.pass), function));
    if (stage.name == "expanded")
      record.unfused = function.clone();
    // The schedules of a chain serve whole tensors too.
    if (stage.name == "scheduled" && !options.disabled.allow(FusionKind::Chain))
      function.walk([](KernelOp kernel) { kernel.setFeedsNext(false); });

    if (options.afterStage)
      options.afterStage(stage.name, function);
    if (!options.saveGraphs.empty())
      save(options.saveGraphs, fmt::format("{}-{}", index, stage.name.str()),
           sayHowToResume(ArrayRef(stages).drop_front(index + 1)) + printStage(function));
    if (options.verifyStages)
      errors.throwIfFailed(verifyAndParseAgain(function));
  }
  return record;
}

} // namespace fusec
