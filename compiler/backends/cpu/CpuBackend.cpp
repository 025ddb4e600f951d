#include "compiler/backends/common/Backend.h"
#include "compiler/backends/cpu/Codegen.h"
#include "compiler/backends/cpu/Link.h"
#include "compiler/backends/halide/Library.h"
#include "compiler/backends/halide/StencilPipeline.h"
#include "passes/common/Passes.h"
#include "passes/schedule/common/Variants.h"
#include "passes/schedule/stencil/FuseStencils.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec {
namespace {

const Target &targetNamed(const std::string &name) {
  if (name == "native")
    return hostTarget();
  if (const Target *target = findTarget(name))
    return *target;
  fail("unknown CPU '{}'; use native, x86-64, x86-64-v2, x86-64-v3, x86-64-v4 or aarch64", name);
}

using Output = halide::Pipeline::Output;

std::string compileStencil(const KernelRecipe &recipe, const Target &target, Output output) {
  halide::Pipeline pipeline =
      halide::describeStencil(*recipe.kernel->stencil, recipe.schedule, target);
  pipeline.name = recipe.name;
  pipeline.output = output;
  return halide::compile(pipeline);
}

class CpuBackend : public Backend {
public:
  explicit CpuBackend(const Options &options)
      : schedules(targetNamed(options.cpu)),
        instructions(options.crossCompile ? schedules : *std::min(&schedules, &hostTarget())),
        stencils(options.fuse && schedules.architecture == Architecture::X86
                     ? options.stencils
                     : Options::Stencils::None) {}

  std::string name() const override { return schedules.name.str(); }
  std::string cacheKey() const override { return name() + " " + instructions.name.str(); }

  std::vector<std::string> cpuFeatures() const override {
    std::vector<std::string> features;
    for (const Target *level = cpuTargets().begin(); level <= &instructions; ++level)
      if (level->architecture == instructions.architecture)
        for (StringRef feature : level->addedFeatures)
          features.push_back(feature.str());
    return features;
  }

  void loadDialects(MLIRContext &context) const override { loadCodegenDialects(context); }
  bool skipsDiscardedRows() const override { return true; }
  std::unique_ptr<Pass> createPackPass() const override {
    return createPackWeightsPass(schedules.name);
  }
  std::unique_ptr<Pass> createStencilPass() const override {
    if (stencils == Options::Stencils::None)
      return nullptr;
    return createFuseStencilsPass(schedules.name, stencils == Options::Stencils::All,
                                  halide::findObstacle);
  }
  std::unique_ptr<Pass> createSchedulePass() const override {
    return createScheduleKernelsPass(schedules.name);
  }

  StagedKernel stagesOf(KernelOp kernel) const override {
    if (!isStencil(kernel))
      return Backend::stagesOf(kernel);
    return {.stencil = std::make_shared<const Stencil>(*lowerToStencil(kernel))};
  }
  Needs needsOf(const StagedKernel &kernel, ScheduleAttr schedule) const override {
    if (!kernel.stencil)
      return fusec::needsOf(kernel, schedule);
    StencilLayout layout(*kernel.stencil, schedule);
    return {{product(layout.tileCounts)}, layout.scratchBytes};
  }
  bool worksInPlace(const StagedKernel &kernel) const override { return !kernel.stencil; }
  std::string describePlace(KernelOp kernel) const override {
    if (!isStencil(kernel))
      return {};
    return fmt::format("through Halide {}, in {} stages, of which only the last is stored whole",
                       halide::version(), lowerToStencil(kernel)->stages.size());
  }

  Code compile(const KernelRecipe &recipe) const override {
    if (recipe.kernel->stencil)
      return linkImage(compileStencil(recipe, instructions, Output::Object), recipe.name);
    return compileKernel(recipe, instructions);
  }
  std::string listLlvm(ArrayRef<KernelRecipe> recipes) const override {
    return list(recipes, fusec::listLlvm, Output::Llvm);
  }
  std::string listAssembly(ArrayRef<KernelRecipe> recipes) const override {
    return list(recipes, fusec::listAssembly, Output::Assembly);
  }

private:
  /// The native kernels as one module, then each stencil as its own.
  std::string list(ArrayRef<KernelRecipe> recipes,
                   std::string (*listNative)(ArrayRef<KernelRecipe>, const Target &),
                   Output output) const {
    std::vector<KernelRecipe> native;
    std::string others;
    for (const KernelRecipe &recipe : recipes) {
      if (recipe.kernel->stencil)
        others += compileStencil(recipe, schedules, output);
      else
        native.push_back(recipe);
    }
    return listNative(native, schedules) + others;
  }

  const Target &schedules;
  const Target &instructions;
  Options::Stencils stencils;
};

} // namespace

std::unique_ptr<Backend> createCpuBackend(const Options &options) {
  return std::make_unique<CpuBackend>(options);
}

} // namespace fusec
