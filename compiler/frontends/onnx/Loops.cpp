// Builds `fuse.loop`.
//
// The body is first imported for a state that stays as it starts. Each size that comes back changed
// gets a symbol, and the body is imported again, until what it gives fits what it took. By
// induction, all that the last import took for granted then holds in every step.
#include "compiler/frontends/onnx/ControlFlow.h"
#include "compiler/frontends/onnx/Forms.h"
#include "compiler/frontends/onnx/Region.h"
#include "compiler/frontends/onnx/Sequences.h"
#include "dialects/fuse/ControlOps.h"

using namespace mlir;

namespace fusec::onnx {

/// What holds of one size of the state in every step.
struct CarriedSize {
  /// Sizes of one group are equal. Those of group 0 keep their first values instead.
  unsigned group = 0;
  /// Whether it may fall below the `leastValue` of its first.
  bool mayShrink = false;

  bool operator==(const CarriedSize &) const = default;
};

/// A loop in a loop is imported once for each import of the outer body. It starts from the state
/// that it found last time, or else the imports would multiply with each level.
struct LoopState {
  Forms initialForms;
  Forms forms;
  /// As `allSizes` lists them.
  std::vector<CarriedSize> sizes;
};

namespace {

/// A change may pass through one more value of the state in each import. After so many, all sizes
/// are taken to change.
constexpr unsigned kPatientRounds = 8;

/// Numbers the distinct keys from 1.
class Groups {
public:
  unsigned of(unsigned earlier, const Expr &size) {
    auto [entry, isNew] = numbers[earlier].try_emplace(size, count + 1);
    count += isNew;
    return entry->second;
  }

private:
  std::map<unsigned, std::map<Expr, unsigned, ExprLess>> numbers;
  unsigned count = 0;
};

class LoopBuilder {
public:
  LoopBuilder(NodeImporter &n, const std::optional<Expr> &limit, const LoopValues &start,
              const LoopOptions &options)
      : n(n), limit(limit), start(start), options(options) {}

  LoopValues run(LoopStep step) {
    widen(n, state.initialForms, start.carried);
    state.forms = state.initialForms;
    if (auto last = n.shared().loopStates.lookup(options.node);
        last && last->initialForms == state.initialForms)
      state = *last;
    flattenStart();
    for (unsigned round = 1; !importBody(step); ++round)
      if (round >= kPatientRounds)
        for (auto [position, size] : llvm::enumerate(state.sizes))
          size = {static_cast<unsigned>(position) + 1, true};
    if (options.node)
      n.shared().loopStates[options.node] = std::make_shared<LoopState>(state);
    hoistAssumptions();
    return finish();
  }

private:
  void flattenStart() {
    initial = flatten(n, state.forms, start.carried);
    initialSizes = allSizes(n, initial);
    state.sizes.resize(initialSizes.size());
    splitGroups(initialSizes);
  }

  void splitGroups(ArrayRef<Expr> values) {
    Groups groups;
    for (auto [size, value] : llvm::zip_equal(state.sizes, values))
      size.group = size.group == 0 ? 0 : groups.of(size.group, value);
  }

  /// The sizes of the state, with a new symbol for each group.
  Exprs declareSizes(StringRef name) {
    Exprs sizes = initialSizes;
    std::map<unsigned, Expr> symbols;
    for (auto [carried, size] : llvm::zip_equal(state.sizes, sizes)) {
      if (carried.group == 0)
        continue;
      auto [entry, isNew] = symbols.try_emplace(carried.group);
      if (isNew)
        entry->second =
            bind({.name = name.str(), .lower = carried.mayShrink ? 0 : leastValue(n, size)});
      size = entry->second;
    }
    return sizes;
  }

  Expr bind(const SymbolBounds &wanted) {
    Expr symbol = n.sizes().declareFromData(wanted);
    binds.push_back(n.getStringAttr(*symbol.asSymbol()));
    return symbol;
  }

  Block *body() { return draft->getBody(); }

  /// Runs `work` at the end of the body, with what is assumed there.
  void resume(llvm::function_ref<void()> work) {
    RegionScope scope(n, body());
    n.sizes().restore(knowledge);
    work();
    knowledge = n.sizes().knowledge();
  }

  /// Whether the state is settled.
  bool importBody(LoopStep step) {
    binds.clear();
    draft = LoopOp::create(n, TypeRange(), n.getStringAttr(""), SizesAttr(), Value(), ValueRange(),
                           n.getArrayAttr({}));
    draft->getRegion().emplaceBlock();
    knowledge = n.sizes().knowledge();
    LoopState before = state;
    resume([&] {
      // From a counter that has no value at all, anything would follow.
      Expr counter =
          n.sizes().declareFromData({.name = "step", .limit = limit == 0 ? std::nullopt : limit});
      draft->setCounter(*counter.asSymbol());
      for (Type type : resized(initial, declareSizes("carried")))
        body()->addArgument(type, n.getLoc());
      next = step(counter, assemble(state.forms, body()->getArguments()));
      widen(n, state.forms, next.carried);
    });
    if (state.forms != before.forms) {
      for (auto [now, earlier] : llvm::zip_equal(state.forms, before.forms))
        if (now.size() > earlier.size() && options.refusesChoices)
          fail<DependsOnData>("the rank or the type of its state changes");
      state.sizes.clear();
      flattenStart();
    }
    resume([&] { compareSizes(); });
    return state.forms == before.forms && state.sizes == before.sizes;
  }

  void compareSizes() {
    yielded = flatten(n, state.forms, next.carried);
    Exprs sizes = allSizes(n, yielded);
    // No group has this number yet.
    unsigned changed = sizes.size() + 1;
    for (auto [carried, first, size] : llvm::zip_equal(state.sizes, initialSizes, sizes)) {
      if (carried.group == 0 && n.sizes().known(equal(size, first)) == true) {
        size = first;
        continue;
      }
      carried.group = carried.group == 0 ? changed : carried.group;
      carried.mayShrink |= n.sizes().known(atMost(leastValue(n, first), size)) != true;
    }
    splitGroups(initialSizes);
    splitGroups(sizes);
    yielded = respelled(n, yielded, sizes);
  }

  /// What the body assumes of the inputs' sizes is checked once, before the loop.
  void hoistAssumptions() {
    for (RequireOp require : llvm::make_early_inc_range(body()->getOps<RequireOp>())) {
      Condition condition = require.getCondition().getValue();
      if (!isDefined(n, condition.lhs) || !isDefined(n, condition.rhs) ||
          n.sizes().isFromData(condition))
        continue;
      n.sizes().assume(condition, require.getMessage().str());
      require.erase();
    }
  }

  LoopValues finish() {
    SmallVector<Type> results = resized(initial, declareSizes("final"));
    initial = respelled(n, initial, initialSizes);
    bool hasCondition = start.condition || next.condition || !limit;
    Expr steps = limit.value_or(0);
    if (hasCondition && !next.stacked.empty())
      steps = bind({.name = "steps", .limit = limit ? std::optional(*limit + 1) : std::nullopt});

    SmallVector<Value> stacked;
    llvm::SmallBitVector areCarried(next.stacked.size());
    size_t place = results.size();
    for (auto [index, tensor] : llvm::enumerate(next.stacked)) {
      Exprs sizes;
      resume([&] { sizes = n.sizes().simplify(tensor.sizes()); });
      if (llvm::all_of(sizes, [&](const Expr &size) { return canBeSize(n, size); })) {
        resume([&] { stacked.push_back(respelled(n, tensor.value, sizes).front()); });
      } else {
        stacked.push_back(carryElements(tensor, results));
        areCarried.set(index);
      }
    }
    for (Value tensor : stacked) {
      Exprs sizes = sizesOf(tensor);
      sizes.insert(sizes.begin(), steps);
      results.push_back(tensorType(sizes, elementTypeOf(tensor)));
    }
    if (results.empty())
      return {.carried = assemble(state.forms, {})};

    auto orTrue = [&](Value flag) { return flag ? flag : n.constant(n.getBoolAttr(true)); };
    resume([&] {
      yielded.append(stacked);
      if (hasCondition)
        yielded.insert(yielded.begin(), orTrue(next.condition));
      YieldOp::create(n, yielded);
    });
    SizesAttr to = limit ? SizesAttr::get(n.getContext(), Exprs{*limit}) : nullptr;
    auto loop = LoopOp::create(n, results, draft->getCounterAttr(), to,
                               hasCondition ? orTrue(start.condition) : nullptr, initial,
                               n.getArrayAttr(binds));
    loop.getRegion().takeBody(draft->getRegion());

    LoopValues end{.carried = assemble(state.forms, loop.getResults())};
    for (auto [index, tensor, result] : llvm::enumerate(next.stacked, loop.getStackedResults()))
      end.stacked.push_back(
          tensor.with(areCarried[index] ? unflatten(loop.getResult(place++), result) : result));
    return end;
  }

  /// For a value to stack whose sizes only the body knows. Its elements join the state, and its
  /// sizes, which this gives, are stacked in its place.
  Value carryElements(const Operand &tensor, SmallVector<Type> &results) {
    Type element = elementTypeOf(tensor);
    initial.push_back(n.constant(n.getZeroAttr(element), {0}));
    results.push_back(tensorType(bind({.name = "final"}), element));
    Value sizes;
    resume([&] {
      Value earlier =
          body()->addArgument(tensorType(bind({.name = "carried"}), element), n.getLoc());
      yielded.push_back(n.concat(0, {earlier, n.reshape(tensor, product(tensor.sizes()))}));
      sizes = n.reshape(rowOfSizes(n, tensor.sizes()), {tensor.rank()});
    });
    return sizes;
  }

  Value unflatten(Value elements, Value table) {
    Value most = n.reduce(Combiner::UnsignedMax, table, 0);
    Exprs sizes{sizesOf(table).front()};
    for (int64_t axis = 0; axis < sizesOf(most).front().constantTerm(); ++axis)
      sizes.push_back(n.readSize(n.view(most, {}, {axis}), "extent"));
    n.sizes().demand(equal(product(sizes), sizesOf(elements).front()),
                     "a scan output must have the same sizes in every step");
    return n.reshape(elements, sizes);
  }

  NodeImporter &n;
  std::optional<Expr> limit;
  const LoopValues &start;
  LoopOptions options;

  LoopState state;
  SmallVector<Value> initial;
  Exprs initialSizes;

  /// Holds the body until the results are known. It and the rest are of the latest import.
  OwningOpRef<LoopOp> draft;
  Assumptions::Knowledge knowledge;
  SmallVector<mlir::Attribute> binds;
  LoopValues next;
  SmallVector<Value> yielded;
};

} // namespace

LoopValues importLoop(NodeImporter &n, const std::optional<Expr> &limit, const LoopValues &start,
                      LoopStep step, const LoopOptions &options) {
  return LoopBuilder(n, limit, start, options).run(step);
}

} // namespace fusec::onnx
