#include "compiler/reference/Verify.h"

#include "compiler/InputLayout.h"
#include "compiler/reference/Compare.h"
#include "compiler/reference/Interpreter.h"

#include "llvm/ADT/STLExtras.h"

namespace fusec {

using namespace reference;

/// For a tensor that is dense in some order of its axes.
static Tensor copyKeepingLayout(const Tensor &tensor) {
  Tensor copy = copyOf({tensor.type, tensor.sizes, rowMajorStrides(tensor.sizes), tensor.data});
  copy.strides = tensor.strides;
  return copy;
}

Check checkLaunch(const Compilation &compilation, const LaunchEvent &event,
                  const std::function<void()> &run) {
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

  Check check{event.launch.name};
  std::vector<Bounded> expected = interpret(kernel.getRegion().front(), operands, environment);
  for (auto [number, type] : llvm::enumerate(kernel.getResultTypes()))
    compare(buffer(operands.size() + number, type), expected[number], number, check);
  return check;
}

std::vector<Check> checkOutputs(const Compilation &compilation, std::span<const Tensor> inputs,
                                std::span<const Tensor> outputs) {
  const Executable &executable = compilation.executable();
  Symbols symbols = compilation.symbolValues(executable.sizesFor(runningForwards(inputs)));
  auto runGraph = [&](int errorDirection) {
    return interpret(compilation.unfused().front(), inputs,
                     {symbols, &compilation.parameters(), errorDirection});
  };

  // Bounds assume the worst at each op, so a few layers into a model they say nothing.
  std::vector<Bounded> expected = runGraph(0);
  bool vague = llvm::any_of(expected, hasVagueBounds);
  std::vector<Bounded> up = vague ? runGraph(1) : expected;
  std::vector<Bounded> down = vague ? runGraph(-1) : expected;

  std::vector<Check> checks;
  for (auto [number, port] : llvm::enumerate(executable.plan().outputs)) {
    Check &check = checks.emplace_back(Check{port.name});
    std::array samples{up[number], down[number]};
    compare(outputs[number], estimateBounds(expected[number], samples, check), 0, check);
  }
  return checks;
}

VerifyReport verify(const Program &program, std::span<const Tensor> inputs) {
  std::shared_ptr<const Compilation> held = program.compilationFor(inputs);
  const Compilation &compilation = *held;
  std::vector<Tensor> before(inputs.begin(), inputs.end());
  const Plan &plan = compilation.executable().plan();
  for (const Port &output : plan.outputs)
    if (std::optional<size_t> updated = updatedInput(plan, output))
      before[*updated] = copyKeepingLayout(inputs[*updated]);
  VerifyReport report;
  std::vector<Tensor> outputs =
      program.run(inputs, [&](const LaunchEvent &event, const std::function<void()> &run) {
        report.kernels.push_back(checkLaunch(compilation, event, run));
      });
  report.outputs = checkOutputs(compilation, before, outputs);
  report.passed = llvm::all_of(llvm::concat<Check>(report.kernels, report.outputs),
                               [](const Check &check) { return check.passed; });
  return report;
}

} // namespace fusec
