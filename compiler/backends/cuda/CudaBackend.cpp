#include "compiler/backends/cuda/CudaBackend.h"

#include "compiler/backends/cuda/Codegen.h"
#include "compiler/backends/cuda/Nvvm.h"
#include "compiler/backends/cuda/simulator/Simulator.h"
#include "passes/schedule/cuda/Layout.h"
#include "passes/schedule/cuda/Schedule.h"
#include "runtime/device/cuda/Cuda.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec {
namespace {

using gpu::Architecture;
using gpu::Unit;

const Architecture &architectureFor(const Options &options) {
  if (!options.arch.empty()) {
    if (const Architecture *named = gpu::findArchitecture(options.arch))
      return *named;
    fail("unknown architecture '{}'; use {}", options.arch, gpu::architectureNames());
  }
  // A program without its device can still be explained and listed. A call says what is missing.
  constexpr unsigned kUsual = 80;
  unsigned capability =
      options.target == DeviceKind::Cuda ? cudaCapability(options.device).value_or(kUsual) : kUsual;
  const Architecture *newest = gpu::architectures().begin();
  for (const Architecture &architecture : gpu::architectures())
    if (architecture.capability <= capability)
      newest = &architecture;
  return *newest;
}

class CudaBackend : public Backend {
public:
  explicit CudaBackend(const Options &options)
      : architecture(architectureFor(options)), device(options.device),
        runner(options.target == DeviceKind::Cuda ? Unit::Runner::Gpu : Unit::Runner::Simulator) {}

  std::string name() const override { return architecture.name(); }
  std::string cacheKey() const override { return name() + (isSimulated() ? " simulated" : ""); }

  DeviceSource deviceSource() const override {
    if (isSimulated())
      return [id = device, limit = architecture.sharedBytes] {
        return simulator::createDevice(id, limit);
      };
    return [id = device] { return openCuda(id); };
  }

  /// No rates of a GPU have been measured to fuse better.
  CostModel costModel() const override { return kGenericCosts; }

  void loadDialects(MLIRContext &context) const override { gpu::loadDialects(context); }
  std::unique_ptr<Pass> createSchedulePass() const override {
    return gpu::createSchedulePass(name());
  }
  StagedKernel stagesOf(KernelOp kernel) const override {
    return std::get<StagedKernel>(gpu::stagesOf(kernel));
  }
  Needs needsOf(const StagedKernel &kernel, ScheduleAttr schedule) const override {
    return gpu::needsOf(kernel, cast<CudaScheduleAttr>(schedule));
  }

  Code compile(const KernelRecipe &recipe) const override {
    return Unit::of(recipe, architecture, runner).generateCode();
  }
  std::string listLlvm(ArrayRef<KernelRecipe> recipes) const override {
    return recipes.empty() ? "" : Unit::of(recipes, architecture, Unit::Runner::Gpu).printLlvm();
  }
  std::string listAssembly(ArrayRef<KernelRecipe> recipes) const override {
    if (!recipes.empty())
      return Unit::of(recipes, architecture, Unit::Runner::Gpu).generatePtx();
    return fmt::format(".version {}.{}\n.target {}\n.address_size 64\n",
                       architecture.ptxVersion / 10, architecture.ptxVersion % 10, name());
  }

private:
  bool isSimulated() const { return runner == Unit::Runner::Simulator; }

  const Architecture &architecture;
  int32_t device;
  Unit::Runner runner;
};

} // namespace

std::unique_ptr<Backend> createCudaBackend(const Options &options) {
  return std::make_unique<CudaBackend>(options);
}

} // namespace fusec
