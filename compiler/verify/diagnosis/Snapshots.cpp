#include "compiler/verify/diagnosis/Snapshots.h"

#include "compiler/driver/Pipeline.h"
#include "compiler/support/Diagnostics.h"
#include "runtime/execution/Caches.h"
#include "runtime/support/Fork.h"

#include "mlir/Parser/Parser.h"

using namespace mlir;

namespace fusec {

Snapshots::Snapshots(Source source, std::span<const Tensor> inputs) : inputs(inputs) {
  // As text, since a compilation that fails or is replaced takes its context with it.
  source.options.afterStep = [this, outer = source.options.afterStep](PipelineStep step,
                                                                      Operation *function) {
    if (outer)
      outer(step, function);
    if (step <= PipelineStep::Expanded)
      texts.clear();
    else
      texts.emplace_back(step, printWithLocations(function));
  };
  program = source.compile();
  compiled = program->compilationFor(inputs);
  symbolValues = compiled->symbolValues(compiled->executable().sizesFor(inputs));

  ForkGuard guard;
  context.loadDialect<FuseDialect, arith::ArithDialect, func::FuncDialect, math::MathDialect>();
  ErrorCatcher errors(context, source.name);
  for (const auto &[step, text] : std::exchange(texts, {})) {
    parsed.push_back({step, parseSourceString<ModuleOp>(text, &context)});
    errors.throwIfFailed(success(static_cast<bool>(parsed.back().module)));
  }
}

std::vector<Tensor> Snapshots::argumentsOf(const Snapshot &snapshot) const {
  func::FuncOp function = snapshot.function();
  const Plan &plan = compiled->executable().plan();
  std::vector<Tensor> arguments(inputs.begin(), inputs.end());
  for (auto [index, tensor, type] : llvm::enumerate(arguments, function.getArgumentTypes())) {
    tensor.type = reference::dtypeOf(type);
    if (const Tie *tie = findTie(plan, plan.inputs[index])) {
      tensor = copyWithRoom(tensor, tie->axis, reference::sizesOf(type, symbolValues)[tie->axis]);
    } else if (function.getArgAttr(index, kShapeAttr)) {
      tensor.sizes = reference::sizesOf(type, symbolValues);
      tensor.strides = {1};
    }
  }
  return arguments;
}

std::vector<Tensor> Snapshots::interpret(const Snapshot &snapshot,
                                         const reference::ResultObserver &observer) const {
  std::vector<reference::Bounded> results =
      reference::interpret(snapshot.function().front(), argumentsOf(snapshot),
                           {symbolValues, &compiled->parameters(), 0, observer});
  std::vector<int64_t> sizes = compiled->executable().sizesFor(inputs);
  std::vector<Tensor> outputs;
  for (auto [result, port] : llvm::zip_equal(results, compiled->executable().plan().outputs)) {
    // A snapshot gives each result in the order of its memory.
    Tensor &output = outputs.emplace_back(result.values());
    output.sizes.clear();
    output.strides.clear();
    for (auto [size, stride] : llvm::zip_equal(port.sizes, port.strides)) {
      output.sizes.push_back(sizes[size]);
      output.strides.push_back(sizes[stride]);
    }
  }
  return outputs;
}

} // namespace fusec
