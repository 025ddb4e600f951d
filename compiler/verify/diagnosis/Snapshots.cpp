#include "compiler/verify/diagnosis/Snapshots.h"

#include "compiler/driver/Pipeline.h"
#include "compiler/interpreter/Ops.h"
#include "compiler/support/Diagnostics.h"
#include "compiler/verify/Verify.h"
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
  compiled = compilationToCheck(*program, inputs);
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
                                         const reference::ResultObserver &observer,
                                         reference::Symbols *symbols) const {
  func::FuncOp function = snapshot.function();
  reference::Course course;
  std::vector<reference::Bounded> results =
      reference::interpret(function.front(), argumentsOf(snapshot),
                           {.symbols = symbolValues,
                            .parameters = &compiled->parameters(),
                            .observer = observer,
                            .seed = kVerifySeed,
                            .course = &course});
  if (symbols)
    *symbols = course.symbols;
  std::vector<Tensor> outputs;
  for (auto [number, result] : llvm::enumerate(results)) {
    // A snapshot gives each result in the order of its memory.
    Tensor &output = outputs.emplace_back(result.values());
    if (!function.getResultAttr(number, kShapeAttr))
      continue;
    for (auto [key, values] :
         {std::pair(kShapeAttr, &output.sizes), std::pair(kStridesAttr, &output.strides)}) {
      values->clear();
      for (const Expr &expr : function.getResultAttrOfType<SizesAttr>(number, key).getSizes())
        values->push_back(reference::evaluate(expr, course.symbols));
    }
  }
  return outputs;
}

} // namespace fusec
