#include "compiler/verify/Expectation.h"

#include "compiler/driver/InputLayout.h"
#include "compiler/interpreter/Interpreter.h"
#include "compiler/verify/Compare.h"
#include "compiler/verify/NonFinite.h"

#include "llvm/ADT/STLExtras.h"

namespace fusec {

using namespace reference;

Expectation::Expectation(const Compilation &compilation, std::span<const Tensor> inputs) {
  const Executable &executable = compilation.executable();
  mlir::Block &graph = compilation.unfused().front();
  Symbols symbols = compilation.symbolValues(executable.sizesFor(runningForwards(inputs)));
  NonFiniteFinder finder;
  for (auto [argument, port, input] :
       llvm::zip_equal(graph.getArguments(), executable.plan().inputs, inputs))
    finder.noteInput(argument, port.name, input);
  std::vector<Bounded> expected =
      interpret(graph, inputs,
                {symbols, &compilation.parameters(), 0,
                 std::bind_front(&NonFiniteFinder::noteResult, &finder)});
  sources = std::move(finder.found);

  // Bounds assume the worst at each op, so a few layers into a model they say nothing.
  bool vague = llvm::any_of(expected, hasVagueBounds);
  auto sample = [&](int errorDirection) {
    return vague ? interpret(graph, inputs, {symbols, &compilation.parameters(), errorDirection})
                 : expected;
  };
  std::vector<Bounded> up = sample(1);
  std::vector<Bounded> down = sample(-1);
  for (auto [number, port] : llvm::enumerate(executable.plan().outputs)) {
    std::array samples{up[number], down[number]};
    values.push_back(
        estimateBounds(expected[number], samples, blanks.emplace_back(Check{port.name})));
  }
}

std::vector<Check> Expectation::judge(std::span<const Tensor> outputs) const {
  std::vector<Check> checks = blanks;
  for (auto [output, expected, check] : llvm::zip_equal(outputs, values, checks))
    compare(output, expected, 0, check);
  return checks;
}

} // namespace fusec
