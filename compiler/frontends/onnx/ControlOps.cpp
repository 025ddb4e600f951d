// If, Loop and Scan, and optionals.
#include "compiler/frontends/onnx/ControlFlow.h"
#include "compiler/frontends/onnx/Ops.h"
#include "compiler/frontends/onnx/Region.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// Exporters write "no limit" as the largest integer.
constexpr int64_t kEndless = int64_t{1} << 62;
constexpr int64_t kMaxSeparateSteps = 1024;

Operand truth(NodeImporter &n, bool value) {
  return {n.constant(n.getBoolAttr(value)), DType::Bool};
}

bool followsFromFlags(Value condition) {
  SmallVector<BlockArgument> sources = dataSources(condition);
  return !sources.empty() && llvm::all_of(sources, [](BlockArgument source) {
    return isa<func::FuncOp>(source.getOwner()->getParentOp()) &&
           isa<IntegerType>(elementTypeOf(source)) && product(sizesOf(source)) == 1;
  });
}

void branch(NodeImporter &n) {
  Value condition = n.scalarInput(0, {nullptr, DType::Bool});
  auto fixFlags = [&] {
    if (!evaluateCondition(n, condition) && followsFromFlags(condition))
      n.insistOnKnowing(condition, "its condition must be known before the model runs");
  };
  if (n.shared().fixesFlags)
    fixFlags();
  const Body &ifTrue = findBody(n, "then_branch");
  const Body &ifFalse = findBody(n, "else_branch");
  for (const Body *body : {&ifTrue, &ifFalse})
    if (body->outputs.size() != n.outputCount())
      invalid("it has {} outputs, but its branch gives {}", n.outputCount(), body->outputs.size());
  for (ModelValue &result : importIf(
           n, condition, [&] { return importBody(n, ifTrue, {}); },
           [&] { return importBody(n, ifFalse, {}); })) {
    // Each node that uses a choice is a branch of its own, and fuses with no other.
    if (std::holds_alternative<Choice>(result))
      fixFlags();
    n.output(std::move(result));
  }
}

Operand asTensor(NodeImporter &n, const ModelValue &value, StringRef what) {
  if (std::holds_alternative<Choice>(value))
    fail<DependsOnData>("the rank or the type of {} depends on data", what.str());
  if (!std::holds_alternative<Operand>(value))
    invalid("{} is not a tensor", what.str());
  const auto &tensor = std::get<Operand>(value);
  return tensor.with(
      n.view(tensor, n.sizes().simplify(tensor.sizes()), identityIndex(tensor.rank())));
}

/// The first `carried` of a body's outputs are its state, and the others are to be stacked.
LoopValues splitOutputs(NodeImporter &n, ArrayRef<ModelValue> outputs, size_t carried) {
  LoopValues next{.carried = outputs.take_front(carried).vec()};
  for (const ModelValue &output : outputs.drop_front(carried))
    next.stacked.push_back(asTensor(n, output, "a scan output of its body"));
  return next;
}

class Loop {
public:
  explicit Loop(NodeImporter &n) : n(n), body(findBody(n, "body")) {
    if (n.hasInput(0))
      limit = limitFrom(n.scalarInput(0, {nullptr, DType::I64}));
    if (n.hasInput(1))
      state.condition = unlessTrue(n.scalarInput(1, {nullptr, DType::Bool}));
    for (size_t index = 2; index < n.inputCount(); ++index)
      state.carried.push_back(n.inputValue(index));
    if (n.outputCount() < state.carried.size())
      invalid("it has {} outputs for {} carried values", n.outputCount(), state.carried.size());
    if (body.outputs.size() != n.outputCount() + 1)
      invalid("it has {} outputs, so its body must give {}, not {}", n.outputCount(),
              n.outputCount() + 1, body.outputs.size());
    pieces.resize(n.outputCount() - state.carried.size());
  }

  /// Where the body cannot be imported once for all steps, the first step may be the odd one, as
  /// when a sum starts from a scalar. Failing that, each step needs an import of its own: the
  /// counter may be an axis.
  void run() {
    for (std::string obstacle; !hasEnded(); takeOneStep(obstacle)) {
      try {
        if (count > 1)
          continue;
        takeAllSteps();
        break;
      } catch (const DependsOnData &error) {
        obstacle = error.what();
      }
    }
    for (const ModelValue &carried : state.carried)
      n.output(carried);
    for (const Operands &list : pieces)
      n.output(n.join(0, list));
  }

private:
  std::optional<Expr> limitFrom(Value tripCount) {
    if (std::optional<Elements> elements = n.evaluator().evaluate(tripCount)) {
      Expr steps = n.sizes().simplify(max(std::get<Expr>(elements->front()), 0));
      return steps.asConstant() >= kEndless ? std::nullopt : std::optional(steps);
    }
    Value clamped = n.make<arith::MinSIOp>(tripCount, n.iota({}, kEndless));
    return n.readSize(n.make<arith::MaxSIOp>(clamped, n.iota({}, 0)), "trip_count");
  }

  Value unlessTrue(Value condition) {
    return evaluateCondition(n, condition) == true ? nullptr : condition;
  }

  bool hasEnded() {
    // Only the body knows the type and the other sizes of an empty scan output.
    if (!pieces.empty() && pieces.front().empty())
      return false;
    return (state.condition && evaluateCondition(n, state.condition) == false) ||
           (limit && n.sizes().known(less(count, *limit)) == false);
  }

  LoopValues importStep(const Expr &counter, const ModelValues &carried) {
    ModelValues inputs{Operand{n.iota({}, counter), DType::I64}, truth(n, true)};
    // A body may declare its counter and its condition as lists of one element.
    for (auto [input, rank] : llvm::zip(inputs, body.inputRanks))
      input = n.unsqueeze(std::get<Operand>(input), axesBetween(0, static_cast<int64_t>(rank)));
    llvm::append_range(inputs, carried);
    ModelValues outputs = importBody(n, body, inputs);
    Operand goesOn = asTensor(n, outputs.front(), "the first output of its body");
    if (goesOn.type != DType::Bool)
      invalid("the first output of its body is not a bool");
    LoopValues next = splitOutputs(n, ArrayRef(outputs).drop_front(), carried.size());
    next.condition = unlessTrue(n.squeeze(goesOn, axesBetween(0, goesOn.rank())));
    return next;
  }

  void collect(ArrayRef<Operand> stacks) {
    for (auto [list, stack] : llvm::zip_equal(pieces, stacks)) {
      if (!list.empty() && stack.type != list.front().type)
        invalid("each scan output of its body must be a tensor of one type");
      list.push_back(stack);
    }
  }

  void takeAllSteps() {
    std::optional<Expr> rest = limit ? std::optional(*limit - count) : std::nullopt;
    bool canTakeOne = count == 0 && !state.condition && !(limit && n.sizes().isFromData(*limit));
    auto importAll = [&] {
      return importLoop(
          n, rest, state,
          [&](const Expr &step, const ModelValues &now) { return importStep(step + count, now); },
          {.node = &n.source(), .refusesChoices = canTakeOne});
    };
    try {
      LoopValues end = importAll();
      state.carried = end.carried;
      collect(end.stacked);
    } catch (const DependsOnData &) {
      throw;
    } catch (const Error &) {
      // The sizes of a call need not suit a body that it never runs.
      if (!pieces.empty() || n.sizes().describeExample().empty() ||
          evaluateCondition(n, goesOn()) == true)
        throw;
      state.carried =
          importIf(n, goesOn(), [&] { return importAll().carried; }, [&] { return state.carried; });
    }
  }

  Value goesOn() {
    Value condition = state.condition ? state.condition : truth(n, true).value;
    if (!limit)
      return condition;
    Value isBelow =
        n.make<arith::CmpIOp>(arith::CmpIPredicate::slt, n.iota({}, count), n.iota({}, *limit));
    return n.make<arith::AndIOp>(condition, isBelow);
  }

  void takeOneStep(const std::string &obstacle) {
    auto insistOn = [&](Value value, StringRef what) {
      n.insistOnKnowing(value, fmt::format("{}. So each step is compiled apart, for which its {} "
                                           "must be known before the model runs",
                                           obstacle, what.str()));
    };
    if (limit && n.sizes().isFromData(*limit))
      insistOn(n.input(0), "trip count");
    if (count == kMaxSeparateSteps)
      fail<DependsOnData>("{}. So each step is compiled apart, and it has over {} steps; export "
                          "its body, and run the loop in the caller",
                          obstacle, kMaxSeparateSteps);
    std::optional<bool> runs =
        limit && !n.sizes().decide(less(count, *limit)) ? false : evaluateCondition(n, goesOn());
    if (!runs &&
        (!pieces.empty() || !limit || !n.sizes().decide(atMost(*limit, kMaxSeparateSteps))))
      insistOn(state.condition, "condition");

    if (!runs) {
      takeStepIfRunning();
    } else if (*runs || (!pieces.empty() && count == 0)) {
      LoopValues next = importStep(count, state.carried);
      for (Operand &tensor : next.stacked)
        tensor = tensor.with(n.slice(n.unsqueeze(tensor, 0), 0, 0, *runs ? 1 : 0));
      collect(std::exchange(next.stacked, {}));
      state = *runs ? next : state;
    }
    ++count;
  }

  void takeStepIfRunning() {
    auto listed = [&](LoopValues values) {
      values.carried.emplace_back(values.condition ? Operand{values.condition, DType::Bool}
                                                   : truth(n, true));
      return values.carried;
    };
    state.carried = importIf(
        n, state.condition, [&] { return listed(importStep(count, state.carried)); },
        [&] { return listed(state); });
    state.condition = std::get<Operand>(state.carried.back());
    state.carried.pop_back();
  }

  NodeImporter &n;
  const Body &body;
  std::optional<Expr> limit;
  /// How many steps have been imported on their own.
  int64_t count = 0;
  LoopValues state;
  /// For each scan output, the stacks of which it consists.
  std::vector<Operands> pieces;
};

class Scan {
public:
  explicit Scan(NodeImporter &n) : n(n), body(findBody(n, "body")) {
    size_t first = n.opset() < 9 ? 1 : 0;
    auto scanned = n.requiredAttribute<int64_t>("num_scan_inputs");
    if (scanned < 1 || std::cmp_greater(scanned + first, n.inputCount()))
      invalid("its num_scan_inputs is {}, with {} inputs", scanned, n.inputCount());
    for (size_t index = first; index < n.inputCount(); ++index)
      (index + scanned < n.inputCount() ? states : inputs).push_back(n.input(index));
    if (body.outputs.size() != n.outputCount() || n.outputCount() < states.size())
      invalid("it has {} outputs and its body {}, for {} carried values", n.outputCount(),
              body.outputs.size(), states.size());
    backward = directions(first ? "directions" : "scan_input_directions", inputs.size());
  }

  void run() {
    size_t outputs = n.outputCount() - states.size();
    for (auto [input, axis] : llvm::zip_equal(inputs, list("scan_input_axes", inputs.size())))
      input = moveAxis(input, n.axisIn(axis, input.rank()), 0);
    LoopValues end = scan(states, inputs, commonSize(inputs, 0));
    for (const ModelValue &carried : end.carried)
      n.output(carried);
    for (auto [stack, axis, isBackward] :
         llvm::zip_equal(end.stacked, list("scan_output_axes", outputs),
                         directions("scan_output_directions", outputs))) {
      Expr length = stack.size(0);
      Operand ordered = isBackward ? stack.with(n.slice(stack, 0, length - 1, length, -1)) : stack;
      n.output(moveAxis(ordered, 0, n.axisIn(axis, stack.rank())));
    }
  }

  /// Opset 8 has a batch axis in front of every value, and a length for each of its rows.
  void runBatched() {
    Operands all = states;
    all.append(inputs);
    Expr batch = commonSize(all, 0);
    Expr longest = commonSize(inputs, 1);
    Operand lengths;
    if (n.hasInput(0))
      lengths = n.withSizes(n.inputLike(0, {nullptr, DType::I64}), batch);
    auto scanRow = [&](const Expr &row, const ModelValues &) {
      auto rowOf = [&](const Operand &tensor) { return at(tensor, row); };
      Expr length = lengths.value ? n.readSize(rowOf(lengths), "length", longest) : longest;
      LoopValues end =
          scan(llvm::map_to_vector(states, rowOf), llvm::map_to_vector(inputs, rowOf), length);
      LoopValues next = splitOutputs(n, end.carried, 0);
      for (const Operand &stack : end.stacked) {
        Exprs sizes = stack.sizes();
        sizes.front() = longest - length;
        Operand rest = stack.with(n.constant(n.getZeroAttr(elementTypeOf(stack)), sizes));
        next.stacked.push_back(n.join(0, {stack, rest}));
      }
      return next;
    };
    for (const Operand &stack : importLoop(n, batch, {}, scanRow).stacked)
      n.output(stack);
  }

private:
  std::vector<int64_t> list(StringRef name, size_t count) {
    auto given = n.attribute<std::vector<int64_t>>(name).value_or(std::vector<int64_t>(count));
    if (given.size() != count)
      invalid("its attribute '{}' has {} entries, but needs {}", name.str(), given.size(), count);
    return given;
  }

  std::vector<int64_t> directions(StringRef name, size_t count) {
    std::vector<int64_t> given = list(name, count);
    if (llvm::any_of(given, [](int64_t entry) { return entry != 0 && entry != 1; }))
      invalid("each entry of its attribute '{}' must be 0 or 1", name.str());
    return given;
  }

  Expr commonSize(ArrayRef<Operand> tensors, int64_t axis) {
    Expr size = tensors.front().size(n.axisIn(axis, tensors.front().rank()));
    for (const Operand &tensor : tensors) {
      Expr own = tensor.size(n.axisIn(axis, tensor.rank()));
      size = n.sizes().unify(
          size, own, fmt::format("its inputs have the lengths {} and {}", size.str(), own.str()));
    }
    return size;
  }

  Operand moveAxis(const Operand &tensor, int64_t from, int64_t to) {
    Integers order = axesBetween(0, tensor.rank());
    order.erase(order.begin() + from);
    order.insert(order.begin() + to, from);
    return tensor.with(n.transpose(tensor, order));
  }

  Operand at(const Operand &tensor, const Expr &position) {
    return n.squeeze(tensor.with(n.slice(tensor, 0, position, 1)), 0);
  }

  LoopValues scan(ArrayRef<Operand> initial, ArrayRef<Operand> scanned, const Expr &length) {
    auto step = [&](const Expr &counter, ModelValues arguments) {
      for (auto [input, isBackward] : llvm::zip_equal(scanned, backward))
        arguments.emplace_back(at(input, isBackward ? length - 1 - counter : counter));
      return splitOutputs(n, importBody(n, body, arguments), initial.size());
    };
    return importLoop(n, length, {.carried = {initial.begin(), initial.end()}}, step,
                      {.node = &n.source()});
  }

  NodeImporter &n;
  const Body &body;
  Operands states;
  Operands inputs;
  std::vector<int64_t> backward;
};

bool hasElement(NodeImporter &n) {
  return n.hasInput(0) && !std::holds_alternative<EmptyOptional>(n.inputValue(0));
}

void optional(NodeImporter &n) {
  n.ignoreAttribute("type");
  n.output(n.hasInput(0) ? n.inputValue(0) : EmptyOptional());
}

void optionalGetElement(NodeImporter &n) {
  if (!hasElement(n))
    invalid("its optional is empty");
  n.output(n.inputValue(0));
}

constexpr OpImporter kOps[] = {
    {"If", branch},
    {"Loop", [](NodeImporter &n) { Loop(n).run(); }},
    {"Optional", optional},
    {"OptionalGetElement", optionalGetElement},
    {"OptionalHasElement", [](NodeImporter &n) { n.output(truth(n, hasElement(n))); }},
    {"Scan", [](NodeImporter &n) { n.opset() < 9 ? Scan(n).runBatched() : Scan(n).run(); }},
};

} // namespace

ArrayRef<OpImporter> controlOps() { return kOps; }

} // namespace fusec::onnx
