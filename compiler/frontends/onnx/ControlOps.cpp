// If and Loop. A plan is straight-line code, so a branch is chosen and a loop is unrolled at
// import. Where the condition is data, both sides run and a select picks the result.
#include "compiler/frontends/onnx/Ops.h"
#include "compiler/frontends/onnx/Region.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

constexpr int64_t kMaxIterations = 1024;

ModelValues importNamed(NodeImporter &n, StringRef name, ArrayRef<ModelValue> inputs) {
  return importBody(n, findBody(n, name), inputs);
}

size_t declaredRank(NodeImporter &n, size_t input) {
  const std::vector<size_t> &ranks = findBody(n, "body").inputRanks;
  return input < ranks.size() ? ranks[input] : 0;
}

Operand truth(NodeImporter &n, bool value) {
  return {n.constant(n.getBoolAttr(value)), DType::Bool};
}

std::optional<bool> evaluate(NodeImporter &n, const Operand &condition) {
  std::optional<Elements> elements = n.evaluator().evaluate(condition);
  return elements ? std::optional(std::get<Expr>(elements->front()) != 0) : std::nullopt;
}

/// A flag has only two values, so compiling for each beats running both sides in every call.
bool followsFromFlags(Value condition) {
  SmallVector<BlockArgument> sources = dataSources(condition);
  return !sources.empty() && llvm::all_of(sources, [](Value source) {
    return elementTypeOf(source).isInteger(1) && product(sizesOf(source)) == 1;
  });
}

bool mayFault(Operation *op) {
  auto composite = dyn_cast<CompositeOp>(op);
  StringRef name = composite ? composite.getCallee() : "";
  if (isa<GatherOp, ScatterOp>(op) || name == "nll_loss" || name == "top_k")
    return true;
  if (!isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op) &&
      !(name == "remainder" && isa<IntegerType>(elementTypeOf(op->getResult(0)))))
    return false;
  auto divisor = dyn_cast_if_present<IntegerAttr>(splatValue(op->getOperand(1)));
  return !divisor || divisor.getValue().isZero();
}

/// Ops that run although the model might have skipped them.
class Speculation {
public:
  /// Covers what is imported from now on. `condition` decides whether it counts.
  Speculation(NodeImporter &n, Value condition)
      : n(n), condition(condition), start(truth(n, true).value.getDefiningOp()) {}

  /// An error may be in code that the model never runs, so it only rules out this way of importing.
  ModelValues importBody(StringRef name, ArrayRef<ModelValue> inputs) {
    try {
      return importNamed(n, name, inputs);
    } catch (const Error &error) {
      giveUp(fmt::format("its {} cannot always run ({})", name.str(), error.what()));
    }
  }

  ModelValues select(const ModelValues &ifTrue, const ModelValues &ifFalse) {
    if (ifTrue.size() != ifFalse.size())
      invalid("its branches give {} and {} outputs", ifTrue.size(), ifFalse.size());
    ModelValues results;
    for (auto [a, b] : llvm::zip_equal(ifTrue, ifFalse))
      results.emplace_back(select(std::get_if<Operand>(&a), std::get_if<Operand>(&b)));
    checkHarmless(results);
    return results;
  }

  [[noreturn]] void giveUp(const std::string &reason) const {
    n.insistOnKnowing(
        condition, fmt::format("{}, so its condition must be known before the model runs", reason));
  }

private:
  Operand select(const Operand *a, const Operand *b) {
    if (!a || !b)
      giveUp("it gives a sequence");
    Exprs sizes = a->sizes();
    bool agree = a->type == b->type && a->rank() == b->rank();
    for (auto [left, right] : llvm::zip(sizes, b->sizes()))
      agree = agree && n.sizes().decide(equal(left, right), true);
    if (!agree)
      giveUp(fmt::format("a result may be {}{} or {}{}", toString(a->type), toString(sizes),
                         toString(b->type), toString(b->sizes())));
    Operands both{*a, b->with(n.view(*b, sizes, identityIndex(sizes.size())))};
    n.holdAlike(both);
    return a->with(n.make<arith::SelectOp>(n.broadcast(condition, sizes), both[0], both[1]));
  }

  void checkHarmless(const ModelValues &results) const {
    llvm::DenseSet<Value> needed;
    for (const ModelValue &result : results)
      needed.insert(std::get<Operand>(result));
    for (Operation *op = &start->getBlock()->back(); op != start; op = op->getPrevNode()) {
      if (llvm::none_of(op->getResults(), [&](Value value) { return needed.contains(value); }))
        continue;
      if (mayFault(op))
        giveUp(fmt::format("{} might fail where the model skips it", describe(op->getLoc())));
      needed.insert_range(op->getOperands());
    }
  }

  NodeImporter &n;
  Value condition;
  Operation *start;
};

ModelValues chooseBranch(NodeImporter &n) {
  Operand condition = n.scalarInput(0, {nullptr, DType::Bool});
  if (std::optional<bool> answer = evaluate(n, condition))
    return importNamed(n, *answer ? "then_branch" : "else_branch", {});
  if (followsFromFlags(condition))
    n.insistOnKnowing(condition, "its condition must be known before the model runs");
  Speculation both(n, condition);
  ModelValues ifTrue = both.importBody("then_branch", {});
  return both.select(ifTrue, both.importBody("else_branch", {}));
}

void branch(NodeImporter &n) {
  ModelValues results = chooseBranch(n);
  if (results.size() != n.outputCount())
    invalid("it has {} outputs, but its branch gives {}", n.outputCount(), results.size());
  for (ModelValue &result : results)
    n.output(std::move(result));
}

class Loop {
public:
  explicit Loop(NodeImporter &n) : n(n) {
    if (n.hasInput(0)) {
      n.scalarInput(0, {nullptr, DType::I64});
      limit = n.sizesInput(0).front();
    }
    state.emplace_back(n.hasInput(1) ? n.scalarInput(1, truth(n, true)) : truth(n, true));
    for (size_t index = 2; index < n.inputCount(); ++index)
      state.push_back(n.inputValue(index));
    if (n.outputCount() + 1 < state.size())
      invalid("it has {} outputs for {} carried values", n.outputCount(), state.size() - 1);
    collected.resize(n.outputCount() + 1 - state.size());
  }

  void run() {
    for (; count <= kMaxIterations; ++count) {
      std::optional<bool> goesOn = evaluate(n, condition());
      if (goesOn == false || (limit && !n.sizes().decide(less(count, *limit))))
        return finish();
      if (goesOn)
        iterate();
      else
        iterateIfRunning();
    }
    fail("it runs more than {} times, which is not supported, since loops are unrolled; export "
         "its body, and run the loop in the caller",
         kMaxIterations);
  }

private:
  const Operand &condition() const { return std::get<Operand>(state.front()); }

  ModelValues arguments() {
    ModelValues values = state;
    values.insert(values.begin(), Operand{n.constant(n.getI64IntegerAttr(count)), DType::I64});
    // A body may declare its counter and its condition as lists of one element.
    for (size_t index : {0, 1})
      values[index] = n.unsqueeze(std::get<Operand>(values[index]),
                                  axesBetween(0, static_cast<int64_t>(declaredRank(n, index))));
    return values;
  }

  /// The condition comes back with rank 0.
  ModelValues checked(ModelValues outputs) {
    if (outputs.size() != n.outputCount() + 1)
      invalid("it has {} outputs, so its body must give {}, not {}", n.outputCount(),
              n.outputCount() + 1, outputs.size());
    auto *next = std::get_if<Operand>(&outputs.front());
    if (!next || next->type != DType::Bool)
      invalid("the first output of its body is not a bool");
    *next = n.squeeze(*next, axesBetween(0, next->rank()));
    return outputs;
  }

  void collect(const ModelValues &outputs) {
    for (auto [list, output] :
         llvm::zip_equal(collected, llvm::drop_begin(outputs, state.size()))) {
      const auto *tensor = std::get_if<Operand>(&output);
      if (!tensor || (!list.empty() && tensor->type != list.front().type))
        invalid("each scan output of its body must be a tensor of one type");
      list.push_back(n.unsqueeze(*tensor, 0));
    }
  }

  void iterate() {
    ModelValues outputs = checked(importNamed(n, "body", arguments()));
    collect(outputs);
    outputs.resize(state.size());
    state = std::move(outputs);
  }

  /// Once the condition is false the state stays as it is, and so does the condition.
  void iterateIfRunning() {
    Speculation step(n, condition());
    if (!collected.empty())
      step.giveUp("it has scan outputs");
    if (!limit || !n.sizes().decide(atMost(*limit, kMaxIterations), true))
      step.giveUp(fmt::format("it has no trip count of at most {}", kMaxIterations));
    state = step.select(checked(step.importBody("body", arguments())), state);
  }

  void finish() {
    for (const ModelValue &carried : llvm::drop_begin(state))
      n.output(carried);
    // Only the body knows the type and the other sizes of an empty scan output.
    if (count == 0 && !collected.empty())
      collect(checked(importNamed(n, "body", arguments())));
    for (const std::vector<Operand> &list : collected)
      n.output(count == 0 ? list.front().with(n.slice(list.front(), 0, 0, 0)) : n.join(0, list));
  }

  NodeImporter &n;
  std::optional<Expr> limit;
  int64_t count = 0;
  /// The condition, then the carried values.
  ModelValues state;
  /// For each scan output, what each iteration gave.
  std::vector<std::vector<Operand>> collected;
};

constexpr OpImporter kOps[] = {{"If", branch}, {"Loop", [](NodeImporter &n) { Loop(n).run(); }}};

} // namespace

ArrayRef<OpImporter> controlOps() { return kOps; }

} // namespace fusec::onnx
