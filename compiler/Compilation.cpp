#include "compiler/Compilation.h"

#include "compiler/InputLayout.h"
#include "compiler/Pipeline.h"
#include "compiler/cpu/Codegen.h"
#include "compiler/plan/Planner.h"
#include "runtime/Error.h"
#include "runtime/Fork.h"
#include "runtime/ThreadPool.h"

#include "llvm/Support/ThreadPool.h"

#include <atomic>

using namespace mlir;

namespace fusec {
namespace {

const Target &targetNamed(const std::string &name) {
  if (name == "native")
    return hostTarget();
  if (const Target *target = findTarget(name))
    return *target;
  fail("unknown CPU '{}'; use native, x86-64, x86-64-v2, x86-64-v3 or x86-64-v4", name);
}

std::vector<std::string> featuresOf(const Target &target) {
  std::vector<std::string> features;
  for (const Target *level = cpuTargets().begin(); level <= &target; ++level)
    for (StringRef feature : level->addedFeatures)
      features.push_back(feature.str());
  return features;
}

} // namespace

struct Compilation::State {
  /// A context locks its tables only if it has a pool. This one starts no thread.
  llvm::SingleThreadExecutor inlinePool{llvm::hardware_concurrency(1)};
  MLIRContext context{MLIRContext::Threading::DISABLED};
  const Target *instructions = nullptr;
  const Target *schedules = nullptr;
  unsigned threads = 0;
  Graph graph;
  OwningOpRef<func::FuncOp> unfused;
  PlannedFunction planned;
  std::unique_ptr<Executable> executable;

  std::vector<Code> compile(std::span<const uint32_t> indices) const {
    std::vector<Code> code(indices.size());
    // Kernels differ much in size, so each thread takes the next one when it is free.
    std::atomic<size_t> next = 0;
    parallelFor(std::ssize(indices), threads, [&](int64_t, int64_t, unsigned) {
      for (size_t i = next++; i < indices.size(); i = next++)
        code[i] = compileKernel(planned.recipes[indices[i]], *instructions);
    });
    return code;
  }
};

Compilation::Compilation(const Model &model, const std::string &name, const Options &options,
                         std::optional<std::span<const Tensor>> example)
    : state(std::make_unique<State>()) {
  ForkGuard guard;
  state->schedules = &targetNamed(options.cpu);
  state->instructions = std::min(state->schedules, &hostTarget());
  state->threads = options.threads;
  state->context.loadDialect<FuseDialect, func::FuncDialect>();
  loadCodegenDialects(state->context);

  state->graph = model.import(state->context, example);
  if (example)
    adoptLayouts(fused(), *example);
  state->unfused = runPipeline(fused(), *state->schedules, options, name);
  state->planned = planFunction(fused());
  state->context.setThreadPool(state->inlinePool);

  Plan plan = std::move(state->planned.plan);
  plan.cpuFeatures = featuresOf(*state->instructions);
  state->executable = std::make_unique<Executable>(
      std::move(plan), state->graph.parameters, options.threads,
      [&state = *state](std::span<const uint32_t> indices) { return state.compile(indices); });
}

Compilation::~Compilation() = default;

func::FuncOp Compilation::unfused() const { return *state->unfused; }
func::FuncOp Compilation::fused() const {
  return *state->graph.module->getOps<func::FuncOp>().begin();
}
KernelOp Compilation::kernelOf(const Launch &launch) const {
  return state->planned.kernels.at(launch.name);
}
const Parameters &Compilation::parameters() const { return state->graph.parameters; }
const Executable &Compilation::executable() const { return *state->executable; }
std::string Compilation::cpu() const { return state->schedules->name.str(); }

std::map<std::string, int64_t, std::less<>>
Compilation::symbolValues(std::span<const int64_t> sizes) const {
  std::map<std::string, int64_t, std::less<>> values;
  for (const auto &[name, id] : state->planned.symbols)
    values[name] = sizes[id];
  return values;
}

Plan Compilation::completePlan() const {
  Plan plan = executable().plan();
  plan.code = state->compile(llvm::to_vector(llvm::seq<uint32_t>(plan.code.size())));
  return plan;
}

std::string Compilation::list(Listing listing) const {
  if (listing == Listing::Llvm)
    return listLlvm(state->planned.recipes, *state->schedules);
  if (listing == Listing::Assembly)
    return listAssembly(state->planned.recipes, *state->schedules);
  std::string text;
  llvm::raw_string_ostream stream(text);
  state->graph.module.get().print(stream, OpPrintingFlags().assumeVerified());
  return text;
}

} // namespace fusec
