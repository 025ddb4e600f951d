#include "compiler/verify/Expectation.h"

#include "compiler/driver/InputLayout.h"
#include "compiler/interpreter/Interpreter.h"
#include "compiler/verify/Compare.h"
#include "compiler/verify/NonFinite.h"
#include "passes/common/Symbols.h"
#include "runtime/support/Error.h"

#include "llvm/ADT/STLExtras.h"

namespace fusec {

using namespace reference;

/// Pairs of runs in which ops commit opposite errors. None if a run fails, or takes far more steps
/// than the one without errors: a loop that waits for an error to vanish would never end.
static std::vector<std::vector<Bounded>> runWithErrors(mlir::Block &graph,
                                                       std::span<const Tensor> inputs,
                                                       Environment environment, uint32_t pairs,
                                                       const Course &course) try {
  constexpr int64_t kSpareSteps = 100;
  environment.mostSteps = (2 * course.steps) + kSpareSteps;
  std::vector<std::vector<Bounded>> runs;
  for (; environment.errorDraw < pairs; ++environment.errorDraw) {
    for (int direction : {1, -1}) {
      environment.errorDirection = direction;
      runs.push_back(interpret(graph, inputs, environment));
    }
  }
  return runs;
} catch (const Error &) {
  if (!course.hadDoubts)
    throw;
  return {};
}

Expectation::Expectation(const Compilation &compilation, std::span<const Tensor> inputs,
                         std::optional<int64_t> seed, uint32_t pairs) {
  const Executable &executable = compilation.executable();
  mlir::Block &graph = compilation.unfused().front();
  Symbols symbols = compilation.symbolValues(executable.sizesFor(runningForwards(inputs)));
  NonFiniteFinder finder;
  for (auto [argument, port, input] :
       llvm::zip_equal(graph.getArguments(), executable.plan().inputs, inputs))
    finder.noteInput(argument, port.name, input);
  Environment plain{.symbols = symbols, .parameters = &compilation.parameters(), .seed = seed};
  Course course;
  Environment watched = plain;
  watched.observer = std::bind_front(&NonFiniteFinder::noteResult, &finder);
  watched.course = &course;
  std::vector<Bounded> values = interpret(graph, inputs, watched);
  sources = std::move(finder.found);
  hadDoubts = course.hadDoubts;

  // Bounds assume the worst at each op, so a few layers into a model they say nothing.
  std::vector<std::vector<Bounded>> runs;
  if (course.hadDoubts || llvm::any_of(values, hasVagueBounds))
    runs = runWithErrors(graph, inputs, plain, pairs, course);
  for (auto [number, port] : llvm::enumerate(executable.plan().outputs)) {
    Output &output = expected.emplace_back(Output{values[number], Check{port.name}});
    std::vector<Bounded> samples;
    for (const std::vector<Bounded> &run : runs)
      if (run[number].sizes() == output.value.sizes())
        samples.push_back(run[number]);
    if (!runs.empty() && samples.size() == runs.size())
      output.value = estimateBounds(output.value, samples, output.blank);
    else
      output.hasSureSizes =
          !usesAny(graph.getTerminator()->getOperand(number).getType(), course.doubtful);
  }
}

std::vector<Check> Expectation::judge(std::span<const Tensor> outputs) const {
  std::vector<Check> checks;
  for (auto [actual, output] : llvm::zip_equal(outputs, expected)) {
    Check &check = checks.emplace_back(output.blank);
    if (output.hasSureSizes)
      compare(actual, output.value, 0, check);
    else
      check.elements = check.unjudged = actual.elementCount();
  }
  return checks;
}

} // namespace fusec
