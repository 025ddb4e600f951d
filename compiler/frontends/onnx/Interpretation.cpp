// What the evaluator falls back on: a size may come from any ops at all, such as a square root or a
// ScatterND, so those are copied into a function of their own and interpreted.
#include "compiler/frontends/onnx/Evaluator.h"
#include "compiler/interpreter/Interpreter.h"
#include "compiler/support/Diagnostics.h"
#include "dialects/fuse/ControlOps.h"
#include "passes/common/GraphUtils.h"
#include "passes/common/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// The interpreter is slow.
constexpr int64_t kMaxInterpretedElements = int64_t{1} << 20;
/// The longest lists are the lengths of a Split.
constexpr int64_t kMaxResultElements = 4096;

/// For ops whose blocks enclose one another.
bool comesBefore(Operation *a, Operation *b) {
  if (a->getBlock() == b->getBlock())
    return a != b && a->isBeforeInBlock(b);
  return a->getParentRegion()->isAncestor(b->getParentRegion());
}

/// A function of primitives that gives `value`. None of its `ancestors` is an argument.
OwningOpRef<func::FuncOp> extract(Value value, ArrayRef<Value> ancestors) {
  auto ops = llvm::map_to_vector(ancestors, [](Value each) { return each.getDefiningOp(); });
  llvm::sort(ops, comesBefore);
  ops.erase(llvm::unique(ops), ops.end());

  OpBuilder builder(value.getContext());
  OwningOpRef<func::FuncOp> function =
      func::FuncOp::create(value.getLoc(), "value", builder.getFunctionType({}, value.getType()));
  builder.setInsertionPointToEnd(function->addEntryBlock());
  IRMapping copies;
  for (Operation *op : ops)
    builder.clone(*op, copies);
  func::ReturnOp::create(builder, value.getLoc(), copies.lookup(value));

  ErrorCatcher errors(*value.getContext(), describe(value.getLoc()));
  PassManager passes(value.getContext(), func::FuncOp::getOperationName());
  passes.enableVerifier(false);
  passes.addPass(createExpandCompositesPass());
  errors.throwIfFailed(passes.run(*function));
  return function;
}

bool hasAtMost(Value value, int64_t limit, Assumptions &assumptions) {
  Expr count = product(assumptions.simplify(sizesOf(value)));
  return count.asConstant().value_or(limit + 1) <= limit;
}

} // namespace

llvm::SetVector<Value> ancestorsOf(Value value) {
  llvm::SetVector<Value> seen;
  seen.insert(value);
  for (size_t i = 0; i < seen.size(); ++i) {
    auto result = dyn_cast<OpResult>(seen[i]);
    Operation *op = seen[i].getDefiningOp();
    if (auto branch = dyn_cast_if_present<IfOp>(op)) {
      seen.insert(branch.getCondition());
      for (Region &region : op->getRegions())
        seen.insert(region.front().getTerminator()->getOperand(result.getResultNumber()));
    } else if (op) {
      op->walk([&](Operation *inner) {
        for (Value operand : inner->getOperands())
          if (!op->isAncestor(operand.getParentBlock()->getParentOp()))
            seen.insert(operand);
      });
    }
  }
  return seen;
}

SmallVector<BlockArgument> dataSources(Value value) {
  SmallVector<BlockArgument> sources;
  for (Value each : ancestorsOf(value))
    if (auto argument = dyn_cast<BlockArgument>(each))
      sources.push_back(argument);
  return sources;
}

std::optional<Elements> interpretAtFixedSizes(Value value, Assumptions &assumptions,
                                              const Parameters &parameters) {
  auto isUnavailable = [&](Value each) {
    Operation *op = each.getDefiningOp();
    if (!op || op->getNumRegions() != 0 || isa<SeedOp>(op))
      return true;
    // A dry run has no weights.
    if (auto parameter = dyn_cast<ParameterOp>(op))
      return !parameters.at(parameter.getKey().str()).data;
    bool isFromData = false;
    forEachExprIn(op, [&](const Expr &expr) {
      expr.walk([&](const Atom &atom) {
        isFromData |=
            atom.kind == Atom::Kind::Symbol && assumptions.isFromData(Expr::symbol(atom.name));
      });
    });
    return isFromData;
  };
  llvm::SetVector<Value> ancestors = ancestorsOf(value);
  if (llvm::any_of(ancestors, isUnavailable))
    return std::nullopt;

  OwningOpRef<func::FuncOp> function = extract(value, ancestors.getArrayRef());
  // A composite may expand to a loop, or read a size.
  if (function
          ->walk([](Operation *op) {
            return symbolsBoundBy(op).empty() ? WalkResult::advance() : WalkResult::interrupt();
          })
          .wasInterrupted())
    return std::nullopt;
  reference::Environment environment{.parameters = &parameters};
  auto fixSymbol = [&](const Atom &atom) {
    if (atom.kind == Atom::Kind::Symbol)
      environment.symbols[atom.name] = assumptions.fix(Expr::symbol(atom.name));
  };
  for (Operation &op : function->front()) {
    forEachExprIn(&op, [&](const Expr &expr) { expr.walk(fixSymbol); });
    for (Value result : op.getResults())
      if (!hasAtMost(result, kMaxInterpretedElements, assumptions))
        return std::nullopt;
  }
  if (!hasAtMost(value, kMaxResultElements, assumptions))
    return std::nullopt;

  reference::Bounded result = reference::interpret(function->front(), {}, environment).front();
  Elements elements;
  for (int64_t position = 0; position < result.count(); ++position) {
    if (isFloat(result.type()))
      elements.emplace_back(result.real(position).value);
    else if (int64_t integer = result.integer(position).value; result.type() == DType::Bool)
      elements.emplace_back(Expr(integer != 0));
    else
      elements.emplace_back(Expr(integer));
  }
  return elements;
}

} // namespace fusec::onnx
