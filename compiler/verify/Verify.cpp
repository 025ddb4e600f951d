#include "compiler/verify/Verify.h"

#include "compiler/interpreter/Interpreter.h"
#include "compiler/verify/Compare.h"
#include "compiler/verify/Expectation.h"
#include "passes/common/Regions.h"
#include "runtime/execution/Seeds.h"
#include "runtime/plan/Steps.h"

#include "llvm/ADT/STLExtras.h"

namespace fusec {

using namespace reference;

/// For a tensor that is dense in some order of its axes.
static Tensor copyKeepingLayout(const Tensor &tensor) {
  Tensor copy = copyOf({tensor.type, tensor.sizes, rowMajorStrides(tensor.sizes), tensor.data});
  copy.strides = tensor.strides;
  return copy;
}

static void addLaunch(const Compilation &compilation, const LaunchEvent &event,
                      const std::function<void()> &run, Check &check) {
  KernelOp kernel = compilation.kernelOf(event.launch);
  Environment environment{compilation.symbolValues(event.sizes), &compilation.parameters()};
  auto buffer = [&](size_t number, mlir::Type type) {
    Sizes sizes = sizesOf(type, environment.symbols);
    return Tensor{dtypeOf(type), sizes, rowMajorStrides(sizes), event.buffers[number]};
  };

  // Copies, since a result may take an operand's place.
  std::vector<Tensor> operands;
  for (mlir::Type type : kernel.getOperandTypes())
    operands.push_back(copyOf(buffer(operands.size(), type)));
  run();

  std::vector<Bounded> expected = interpret(kernel.getRegion().front(), operands, environment);
  for (auto [number, type] : llvm::enumerate(kernel.getResultTypes()))
    compare(buffer(operands.size() + number, type), expected[number], number, check);
}

Check checkLaunch(const Compilation &compilation, const LaunchEvent &event,
                  const std::function<void()> &run) {
  Check check{event.launch.name};
  addLaunch(compilation, event, run, check);
  return check;
}

std::shared_ptr<const Compilation> compilationToCheck(const Program &program,
                                                      std::span<const Tensor> inputs) {
  FixedSeed seed(kVerifySeed);
  return program.compilationThatRuns(
      copyUpdatedInputs(program.compilationFor(inputs)->executable().plan(), inputs));
}

std::optional<std::vector<Tensor>> runChecked(const Program &program,
                                              std::span<const Tensor> inputs,
                                              const std::function<bool(const Launch &)> &isJudged,
                                              std::vector<Check> &checks) {
  struct Stop : std::exception {};
  std::shared_ptr<const Compilation> compilation = compilationToCheck(program, inputs);
  bool stopsEarly = hasControl(compilation->fused());
  llvm::DenseMap<const Launch *, size_t> places;
  FixedSeed seed(kVerifySeed);
  try {
    return program.observe(*compilation, inputs,
                           [&](const LaunchEvent &event, const std::function<void()> &run) {
                             if (!isJudged(event.launch))
                               return run();
                             auto [place, isNew] = places.try_emplace(&event.launch, checks.size());
                             if (isNew)
                               checks.push_back({event.launch.name});
                             addLaunch(*compilation, event, run, checks[place->second]);
                             if (stopsEarly && !checks[place->second].passed)
                               throw Stop();
                           });
  } catch (const Stop &) {
    return std::nullopt;
  }
}

static void judgeOutputs(const Compilation &compilation, std::span<const Tensor> inputs,
                         std::span<const Tensor> outputs, std::optional<int64_t> seed,
                         VerifyReport &report) {
  // The errors of one pair of runs may by chance be too small to tip a decision that is near a tie.
  constexpr uint32_t kPairsBeforeAlarm = 4;
  for (uint32_t pairs : {1U, kPairsBeforeAlarm}) {
    report.expectation = std::make_shared<Expectation>(compilation, inputs, seed, pairs);
    report.outputs = report.expectation->judge(outputs);
    if (!report.expectation->hasDoubts() ||
        llvm::all_of(report.outputs, std::mem_fn(&Check::passed)))
      return;
  }
}

std::vector<Check> checkOutputs(const Compilation &compilation, std::span<const Tensor> inputs,
                                std::span<const Tensor> outputs) {
  VerifyReport report;
  judgeOutputs(compilation, inputs, outputs, std::nullopt, report);
  return report.outputs;
}

std::vector<Tensor> copyUpdatedInputs(const Plan &plan, std::span<const Tensor> inputs) {
  std::vector<Tensor> copies(inputs.begin(), inputs.end());
  for (const Port &output : plan.outputs)
    if (std::optional<size_t> updated = updatedInput(plan, output))
      copies[*updated] = copyKeepingLayout(inputs[*updated]);
  return copies;
}

bool groupsLaunches(const Plan &plan) {
  return plan.device == DeviceKind::Cpu &&
         llvm::any_of(launchesOf(plan, mainBlock),
                      [](const Launch *launch) { return launch->joinsPrevious; });
}

VerifyReport verify(const Program &program, std::span<const Tensor> inputs) {
  std::shared_ptr<const Compilation> held = compilationToCheck(program, inputs);
  const Compilation &compilation = *held;
  const Plan &plan = compilation.executable().plan();
  std::vector<Tensor> before = copyUpdatedInputs(plan, inputs);
  VerifyReport report;
  std::optional<std::vector<Tensor>> outputs =
      runChecked(program, inputs, [](const Launch &) { return true; }, report.kernels);
  if (outputs) {
    llvm::StringSet<> ran;
    for (const Check &check : report.kernels)
      ran.insert(check.name);
    if (hasControl(compilation.fused()))
      for (const Launch *launch : launchesOf(plan, mainBlock))
        if (!ran.contains(launch->name))
          report.idleKernels.push_back(launch->name);
    // An observer takes those apart, and what users get is what must be judged.
    FixedSeed seed(kVerifySeed);
    if (groupsLaunches(plan) || hasChains(plan) || hasControl(compilation.fused()))
      outputs = program.run(copyUpdatedInputs(plan, before));
    judgeOutputs(compilation, before, *outputs, kVerifySeed, report);
  } else {
    report.expectation = std::make_shared<Expectation>(compilation, before, kVerifySeed);
  }
  report.passed = llvm::all_of(llvm::concat<Check>(report.kernels, report.outputs),
                               [](const Check &check) { return check.passed; });
  return report;
}

} // namespace fusec
