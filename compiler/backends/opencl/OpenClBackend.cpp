// Kernels become OpenCL C through Halide. Those that cannot keep the CPU's schedules and code.
#include "compiler/backends/opencl/OpenClBackend.h"

#include "compiler/backends/cpu/Codegen.h"
#include "compiler/backends/halide/Library.h"
#include "compiler/backends/opencl/WorkGroups.h"
#include "passes/schedule/common/Variants.h"
#include "passes/schedule/cpu/Schedule.h"
#include "passes/stages/Lowering.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec {
namespace {

bool isForDevice(ScheduleAttr schedule) { return isa<OpenClScheduleAttr>(schedule); }

class ScheduleOpenClPass : public PassWrapper<ScheduleOpenClPass, OperationPass<func::FuncOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ScheduleOpenClPass)

  explicit ScheduleOpenClPass(OpenClTraits traits) : traits(std::move(traits)) {}

  void runOnOperation() override {
    if (getOperation()
            .walk([&](KernelOp kernel) -> WalkResult { return schedule(kernel); })
            .wasInterrupted())
      signalPassFailure();
  }

private:
  LogicalResult schedule(KernelOp kernel) {
    auto lowered = lowerToStages(kernel);
    if (auto *refusal = std::get_if<Refusal>(&lowered))
      return kernel.emitError("these ops cannot run as one kernel: ")
             << refusal->detail << "; write them outside a kernel, and fusion will group them";
    const auto &staged = std::get<StagedKernel>(lowered);
    bool staysOnHost = opencl::findHostReason(staged, /*hasF64=*/true).has_value();
    if (!staysOnHost && !traits.hasF64 &&
        llvm::any_of(staged.nodes, [](const Node &node) { return node.type.isF64(); }))
      return kernel.emitError("kernel '")
             << kernel.getLabel() << "' computes in f64, which the OpenCL device '" << traits.name
             << "' lacks; cast the inputs to f32, choose another device with --device, or compile "
                "for the CPU with --target=cpu";
    auto variants = opencl::findHostReason(staged, traits.hasF64)
                        ? scheduleKernel(staged, hostTarget(), {bytesMoved(staged)}, &getContext())
                        : opencl::scheduleWorkGroups(staged);
    setVariants(kernel, variants);
    return success();
  }

  OpenClTraits traits;
};

class OpenClBackend : public Backend {
public:
  OpenClBackend(const Options &options, OpenClTraits traits)
      : host(createCpuBackend({})), traits(std::move(traits)), device(options.device) {}

  std::string name() const override { return fmt::format("OpenCL on '{}'", traits.name); }
  std::string cacheKey() const override {
    return fmt::format("opencl {} {}", halide::identity(), host->cacheKey());
  }
  std::vector<std::string> cpuFeatures(ArrayRef<KernelRecipe> recipes) const override {
    return host->cpuFeatures(llvm::filter_to_vector<0>(
        recipes, [](const KernelRecipe &recipe) { return !isForDevice(recipe.schedule); }));
  }
  /// The device may be of any kind.
  CostModel costModel() const override { return kGenericCosts; }
  DeviceSource deviceSource() const override {
    return [index = device] { return openOpenClDevice(index); };
  }

  void loadDialects(MLIRContext &context) const override { host->loadDialects(context); }
  std::unique_ptr<Pass> createSchedulePass() const override {
    return std::make_unique<ScheduleOpenClPass>(traits);
  }

  Needs needsOf(const StagedKernel &kernel, ScheduleAttr schedule) const override {
    if (!isForDevice(schedule))
      return host->needsOf(kernel, schedule);
    return {.phaseTasks = {opencl::countWorkGroups(kernel, cast<OpenClScheduleAttr>(schedule))},
            .phaseThreads = {openClGroupSize}};
  }

  /// Items sweep a row in no fixed order, and idle ones repeat a point that another may have
  /// stored.
  bool worksInPlace(const StagedKernel &kernel) const override {
    return kernel.stages.empty() && kernel.faults().empty();
  }

  std::string describePlace(KernelOp kernel) const override {
    std::optional<std::string> reason = opencl::findHostReason(stagesOf(kernel), traits.hasF64);
    return reason ? "on the CPU, since " + *reason : "";
  }

  Code compile(const KernelRecipe &recipe) const override {
    if (!isForDevice(recipe.schedule))
      return host->compile(recipe);
    std::string source = sourceOf(recipe);
    return {{source.begin(), source.end()}};
  }

  std::string listLlvm(ArrayRef<KernelRecipe>) const override {
    fail("OpenCL kernels are not made through LLVM; use --emit=asm to see their OpenCL C");
  }

  std::string listAssembly(ArrayRef<KernelRecipe> recipes) const override {
    std::string text;
    for (const KernelRecipe &recipe : recipes)
      text += isForDevice(recipe.schedule) ? sourceOf(recipe)
                                           : fmt::format("// {} runs on the CPU\n", recipe.name);
    return text;
  }

private:
  static std::string sourceOf(const KernelRecipe &recipe) {
    halide::Pipeline pipeline =
        opencl::describeKernel(*recipe.kernel, cast<OpenClScheduleAttr>(recipe.schedule));
    pipeline.name = recipe.name;
    return halide::compile(pipeline);
  }

  std::unique_ptr<Backend> host;
  OpenClTraits traits;
  int32_t device;
};

} // namespace

std::unique_ptr<Backend> createOpenClBackend(const Options &options, OpenClTraits traits) {
  if (std::optional<Error> obstacle = halide::findObstacle())
    fail(Remedy(obstacle->remedy()), "the target 'opencl' needs Halide, but {}", obstacle->cause());
  return std::make_unique<OpenClBackend>(options, std::move(traits));
}

} // namespace fusec
