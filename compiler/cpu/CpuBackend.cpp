#include "compiler/Backend.h"
#include "compiler/cpu/Codegen.h"
#include "passes/Passes.h"
#include "runtime/Error.h"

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

class CpuBackend : public Backend {
public:
  explicit CpuBackend(const Options &options)
      : schedules(targetNamed(options.cpu)),
        instructions(options.crossCompile ? schedules : *std::min(&schedules, &hostTarget())) {}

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
  std::unique_ptr<Pass> createPackPass() const override {
    return createPackWeightsPass(schedules.name);
  }
  std::unique_ptr<Pass> createSchedulePass() const override {
    return createScheduleKernelsPass(schedules.name);
  }
  Needs needsOf(const StagedKernel &kernel, ScheduleAttr schedule) const override {
    return fusec::needsOf(kernel, schedule);
  }

  Code compile(const KernelRecipe &recipe) const override {
    return compileKernel(recipe, instructions);
  }
  std::string listLlvm(ArrayRef<KernelRecipe> recipes) const override {
    return fusec::listLlvm(recipes, schedules);
  }
  std::string listAssembly(ArrayRef<KernelRecipe> recipes) const override {
    return fusec::listAssembly(recipes, schedules);
  }

private:
  const Target &schedules;
  const Target &instructions;
};

} // namespace

std::unique_ptr<Backend> createCpuBackend(const Options &options) {
  return std::make_unique<CpuBackend>(options);
}

} // namespace fusec
