#include "passes/graph/DeadControl.h"

#include "passes/common/Regions.h"
#include "passes/common/Symbols.h"

#include "llvm/ADT/BitVector.h"

using namespace mlir;

namespace fusec {
namespace {

class Liveness {
public:
  explicit Liveness(func::FuncOp function) : ranges(rangesAround(function)) {
    function.walk([&](Operation *op) {
      for (StringRef name : symbolsBoundBy(op))
        binders[name] = op;
    });
    keep(function.front().getTerminator());
    keepEffectsIn(function.front());
    // Values first, since one that is needed anyway may give a symbol its value.
    while (!openValues.empty() || !openSymbols.empty()) {
      if (openValues.empty())
        followSymbol(openSymbols.pop_back_val());
      else
        follow(openValues.pop_back_val());
    }
  }

  bool isLive(Operation *op) const { return ops.contains(op); }
  bool isLive(Value value) const { return values.contains(value); }

private:
  void need(Value value) {
    if (value && values.insert(value).second)
      openValues.push_back(value);
  }

  void needSymbol(StringRef name) {
    if (binders.contains(name) && symbols.insert(name).second)
      openSymbols.push_back(name);
  }

  template <typename User>
  void needSymbolsIn(const User &user) {
    forEachSymbolIn(user, [&](StringRef name) { needSymbol(name); });
  }

  void keepEffectsIn(Block &block) {
    for (Operation &op : block.without_terminator())
      if (!isControl(&op) && !isMemoryEffectFree(&op))
        keep(&op);
  }

  void keep(Operation *op) {
    if (!ops.insert(op).second)
      return;
    if (auto branch = dyn_cast<IfOp>(op)) {
      need(branch.getCondition());
      keepEffectsIn(branch.getThenRegion().front());
      keepEffectsIn(branch.getElseRegion().front());
    } else if (auto loop = dyn_cast<LoopOp>(op)) {
      need(loop.getCondition());
      need(loop.getNextCondition());
      needSymbolsIn(loop.getLimit().value_or(0));
      needSymbol(loop.getCounter());
      keepEffectsIn(*loop.getBody());
    } else {
      for (Value operand : op->getOperands())
        need(operand);
      needSymbolsIn(op);
      // The bounds of all are checked.
      for (StringRef name : symbolsBoundBy(op))
        needSymbol(name);
    }
  }

  void follow(Value value) {
    needSymbolsIn(value.getType());
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      if (auto loop = dyn_cast<LoopOp>(argument.getOwner()->getParentOp()))
        need(loop.getResult(argument.getArgNumber()));
      return;
    }
    Operation *op = value.getDefiningOp();
    keep(op);
    unsigned number = cast<OpResult>(value).getResultNumber();
    if (isa<IfOp>(op))
      for (Region &branch : op->getRegions())
        need(branch.front().getTerminator()->getOperand(number));
    if (auto loop = dyn_cast<LoopOp>(op)) {
      need(loop.getBody()->getTerminator()->getOperand(number + (loop.getCondition() ? 1 : 0)));
      if (number < loop.getInitial().size()) {
        need(loop.getInitial()[number]);
        need(loop.getBody()->getArgument(number));
      }
    }
  }

  void followSymbol(StringRef name) {
    if (const Expr *limit = ranges.limitOf(name))
      needSymbolsIn(*limit);
    Operation *binder = binders.at(name);
    keep(binder);
    SmallVector<Value> places(binder->getResults());
    if (auto loop = dyn_cast<LoopOp>(binder))
      llvm::append_range(places, loop.getBody()->getArguments());
    llvm::erase_if(places, [&](Value place) {
      return !llvm::is_contained(sizesOf(place), Expr::symbol(name));
    });
    if (!places.empty() && llvm::none_of(places, [&](Value place) { return isLive(place); }))
      need(places.front());
  }

  Ranges ranges;
  llvm::StringMap<Operation *> binders;
  DenseSet<Operation *> ops;
  DenseSet<Value> values;
  llvm::StringSet<> symbols;
  SmallVector<Value> openValues;
  SmallVector<StringRef> openSymbols;
};

void sweep(Block &block, const Liveness &liveness);

/// Rebuilds a branch or a loop with its live results, and with the symbols that those still have.
void narrow(Operation *op, const Liveness &liveness) {
  auto loop = dyn_cast<LoopOp>(op);
  SmallVector<Value> kept = llvm::filter_to_vector(
      ValueRange(op->getResults()), [&](Value result) { return liveness.isLive(result); });
  for (Region &region : op->getRegions()) {
    Operation *yield = region.front().getTerminator();
    llvm::BitVector dead(yield->getNumOperands() - op->getNumResults());
    for (Value result : op->getResults())
      dead.push_back(!liveness.isLive(result));
    yield->eraseOperands(dead);
    sweep(region.front(), liveness);
  }
  SmallVector<Type> types(ValueRange(kept).getTypes());
  Operation *rebuilt = nullptr;
  if (loop) {
    SmallVector<Value> initial;
    llvm::BitVector dead;
    for (auto [start, result] : llvm::zip_equal(loop.getInitial(), loop.getCarriedResults())) {
      dead.push_back(!liveness.isLive(result));
      if (!dead.back())
        initial.push_back(start);
    }
    loop.getBody()->eraseArguments(dead);
    rebuilt = rebuildLoop(loop, types, initial);
  } else {
    auto branch = cast<IfOp>(op);
    OpBuilder builder(op);
    rebuilt = IfOp::create(builder, op->getLoc(), types, branch.getCondition(),
                           symbolsPlacedIn(branch.getBinds(), types));
    for (auto [to, from] : llvm::zip_equal(rebuilt->getRegions(), op->getRegions()))
      to.takeBody(from);
  }
  for (auto [old, result] : llvm::zip_equal(kept, rebuilt->getResults()))
    old.replaceAllUsesWith(result);
  op->erase();
}

void sweep(Block &block, const Liveness &liveness) {
  auto ops = llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
  for (Operation *op : llvm::reverse(ops)) {
    if (!liveness.isLive(op))
      op->erase();
    else if (isa<IfOp, LoopOp>(op))
      narrow(op, liveness);
  }
}

} // namespace

void eraseDeadControl(func::FuncOp function) { sweep(function.front(), Liveness(function)); }

} // namespace fusec
