#include "passes/graph/GrowState.h"

#include "passes/common/Regions.h"
#include "passes/common/Symbols.h"

using namespace mlir;

namespace fusec {
namespace {

/// A loop that may end early gets room for no more steps than this, since the room is cleared.
constexpr int64_t kMostSpareSteps = 1024;

/// A carried value that is the start of its next one.
struct Growth {
  BlockArgument state;
  ConcatOp concat;
  int64_t axis;
  /// What each step adds along that axis.
  Expr added;
  /// Whether anything but the next step's concat reads it.
  bool isRead;
};

Exprs withSize(Exprs sizes, int64_t axis, const Expr &size) {
  sizes[axis] = size;
  return sizes;
}

class Grower {
public:
  explicit Grower(LoopOp loop)
      : loop(loop), function(loop->getParentOfType<func::FuncOp>()), ranges(rangesAround(loop)),
        varying(symbolsBoundWithin(loop)) {}

  void run() {
    SmallVector<StringRef> inner = symbolsOfSteps(loop);
    for (StringRef name : llvm::drop_begin(inner))
      llvm::append_range(growths, findGrowths(name));
    if (growths.empty())
      return;
    steps = countSteps();
    SymbolValues sizes;
    for (Growth &growth : growths) {
      unsigned number = growth.state.getArgNumber();
      Expr first = sizesOf(loop.getInitial()[number])[growth.axis];
      sizes[*sizesOf(growth.state)[growth.axis].asSymbol()] =
          first + Expr::symbol(loop.getCounter()) * growth.added;
      sizes[*sizesOf(loop.getResult(number))[growth.axis].asSymbol()] =
          first + steps * growth.added;
    }
    if (findUnfitValues(function, sizes).empty()) {
      requireBounds(sizes);
      rewrite();
      replaceSymbols(function, sizes);
    }
  }

private:
  /// All the carried values that have this size, or none.
  SmallVector<Growth> findGrowths(StringRef name) {
    SmallVector<Growth> found;
    for (auto [state, next] :
         llvm::zip_equal(loop.getBody()->getArguments(), loop.getNextCarried())) {
      if (!usesAny(state.getType(), llvm::StringSet<>{name}))
        continue;
      auto concat = next.getDefiningOp<ConcatOp>();
      if (!concat || concat.getInputs().size() < 2 || concat.getInputs().front() != state)
        return {};
      auto axis = static_cast<int64_t>(concat.getAxis());
      Expr added = sizesOf(next)[axis] - Expr::symbol(name);
      bool isRead = !state.hasOneUse() || !next.hasOneUse();
      if (sizesOf(state)[axis] != Expr::symbol(name) ||
          llvm::any_of(withSize(sizesOf(state), axis, added),
                       [&](const Expr &size) { return usesAny(size, varying); }) ||
          !sizesOf(loop.getResult(state.getArgNumber()))[axis].asSymbol() ||
          (isRead && !hasRoom(withSize(sizesOf(state), axis, added))))
        return {};
      found.push_back({state, concat, axis, added, isRead});
    }
    return found;
  }

  Expr mostSteps() { return ranges.simplify(max(*loop.getLimit(), 0)); }

  bool hasRoom(ArrayRef<Expr> sizesOfOneStep) {
    return loop.getLimit() && !(product(sizesOfOneStep) * mostSteps() * 16).overflowed() &&
           (!loop.getCondition() || ranges.provesNonNegative(kMostSpareSteps - mostSteps()));
  }

  Expr countSteps() {
    if (!loop.getCondition())
      return mostSteps();
    if (!loop.getStackedResults().empty())
      return sizesOf(loop.getStackedResults().front()).front();
    OpBuilder builder(loop);
    Expr count = declareSymbol(builder, {.name = "steps"});
    SmallVector<Attribute> binds(loop.getBinds().getValue());
    binds.push_back(builder.getStringAttr(*count.asSymbol()));
    loop.setBindsAttr(builder.getArrayAttr(binds));
    return count;
  }

  void requireBounds(const SymbolValues &sizes) {
    SmallVector<StringRef> inner = symbolsOfSteps(loop);
    for (StringRef name : symbolsBoundBy(loop)) {
      if (!sizes.contains(name))
        continue;
      GraphBuilder builder(loop.getLoc(), loop->getNextNode());
      if (llvm::is_contained(inner, name))
        builder.setInsertionPointToStart(loop.getBody());
      requireDeclaredBounds(builder, name, sizes.at(name), ranges);
    }
  }

  void rewrite() {
    Operation *yield = loop.getBody()->getTerminator();
    SmallVector<Value> initial(loop.getInitial());
    SmallVector<Type> carriedTypes(loop.getCarriedResults().getTypes());
    SmallVector<Type> stackedTypes(loop.getStackedResults().getTypes());
    size_t oldCarried = carriedTypes.size();
    size_t oldStacked = stackedTypes.size();
    auto stack = [&](Value value) {
      yield->insertOperands(yield->getNumOperands(), value);
      Exprs sizes = sizesOf(value);
      sizes.insert(sizes.begin(), steps);
      stackedTypes.push_back(tensorType(sizes, elementTypeOf(value)));
    };
    for (Growth &growth : growths) {
      GraphBuilder inside(growth.concat);
      Value fresh = inside.concat(growth.axis, growth.concat.getInputs().drop_front());
      if (!growth.isRead) {
        stack(fresh);
        continue;
      }
      initial.push_back(makeRoom(growth));
      Value buffer = loop.getBody()->addArgument(initial.back().getType(), growth.state.getLoc());
      yield->insertOperands(carriedTypes.size() + (loop.getCondition() ? 1 : 0),
                            fill(growth, buffer, fresh));
      carriedTypes.push_back(buffer.getType());
    }
    // The old state must lose its sizes, or they could seem to define the number of steps.
    for (Growth &growth : growths) {
      unsigned number = growth.state.getArgNumber();
      yield->setOperand(number + (loop.getCondition() ? 1 : 0), initial[number]);
      growth.concat.erase();
      growth.state.setType(carriedTypes[number] = initial[number].getType());
    }
    // Only a stack can tell the number of steps.
    if (loop.getCondition() && stackedTypes.empty())
      stack(loop.getNextCondition());
    if (!loop.getCondition())
      loop.setToAttr(SizesAttr::get(loop.getContext(), Exprs{steps}));

    LoopOp grown =
        rebuildLoop(loop, llvm::to_vector(llvm::concat<Type>(carriedTypes, stackedTypes)), initial);
    SmallVector<Value> results(grown.getCarriedResults().take_front(oldCarried));
    llvm::append_range(results, grown.getStackedResults().take_front(oldStacked));
    GraphBuilder after(loop);
    for (Growth &growth : growths) {
      unsigned number = growth.state.getArgNumber();
      Exprs sizes = sizesOf(loop.getResult(number));
      results[number] =
          growth.isRead
              ? after.view(grown.getCarriedResults()[oldCarried++], sizes,
                           identityIndex(sizes.size()))
              : after.concat(growth.axis,
                             {initial[number],
                              unstack(after, growth, grown.getStackedResults()[oldStacked++])});
    }
    loop->replaceAllUsesWith(results);
    loop.erase();
  }

  Value makeRoom(const Growth &growth) {
    GraphBuilder builder(loop);
    Value first = loop.getInitial()[growth.state.getArgNumber()];
    Exprs spare = withSize(sizesOf(first), growth.axis, mostSteps() * growth.added);
    return builder.concat(
        growth.axis, {first, builder.constant(builder.getZeroAttr(elementTypeOf(first)), spare)});
  }

  /// Has the step read from `buffer`, and gives that with `fresh` written into it.
  Value fill(Growth &growth, Value buffer, Value fresh) {
    Block &body = *loop.getBody();
    Exprs index = identityIndex(sizesOf(buffer).size());
    Exprs before = sizesOf(growth.state);
    GraphBuilder builder(growth.concat);
    auto indices =
        llvm::map_to_vector(withSize(index, growth.axis, index[growth.axis] + before[growth.axis]),
                            [&](const Expr &place) { return builder.iota(sizesOf(fresh), place); });
    Value filled = builder.scatter(buffer, indices, fresh, /*wrap=*/false);
    growth.concat.replaceAllUsesWith(builder.view(filled, sizesOf(growth.concat), index));
    // A later read of the old buffer would keep the scatter from working in place.
    growth.state.replaceUsesWithIf(builder.view(filled, before, index), [&](OpOperand &use) {
      return growth.concat->isBeforeInBlock(body.findAncestorOpInBlock(*use.getOwner()));
    });
    builder.setInsertionPointToStart(&body);
    growth.state.replaceAllUsesWith(builder.view(buffer, before, index));
    return filled;
  }

  /// The parts of all steps, end to end.
  Value unstack(GraphBuilder &builder, const Growth &growth, Value parts) const {
    Exprs sizes = withSize(sizesOf(growth.state), growth.axis, steps * growth.added);
    Expr position = Expr::variable(growth.axis);
    Exprs index = withSize(identityIndex(sizes.size()), growth.axis, mod(position, growth.added));
    index.insert(index.begin(), floorDiv(position, growth.added));
    return builder.view(parts, sizes, index);
  }

  LoopOp loop;
  func::FuncOp function;
  Ranges ranges;
  llvm::StringSet<> varying;
  SmallVector<Growth> growths;
  Expr steps;
};

} // namespace

void growStateInPlace(LoopOp loop) { Grower(loop).run(); }

} // namespace fusec
