#include "passes/graph/FoldControl.h"

#include "passes/common/GraphUtils.h"
#include "passes/common/Regions.h"
#include "passes/common/Symbols.h"

#include <variant>

using namespace mlir;

namespace fusec {
namespace {

/// Symbols of `op` whose values are known, and what to do to the op once they are replaced.
struct Fold {
  Operation *op;
  SymbolValues values;
  std::function<void()> rewrite;
};

/// A tensor and an index into it.
using Element = std::pair<Value, Attribute>;

/// An element of an i64 tensor as an expression, or else the element that it is a copy of.
std::variant<Expr, Element> trace(Value tensor, Exprs index) {
  auto isNumber = [](const Expr &expr) { return expr.asConstant().has_value(); };
  while (true) {
    if (std::optional<Expr> expr = indexExprOf(tensor))
      return expr->compose(index);
    if (auto view = tensor.getDefiningOp<ViewOp>()) {
      index = llvm::map_to_vector<4>(view.getMap().getResults(),
                                     [&](const Expr &result) { return result.compose(index); });
      tensor = view.getSource();
      continue;
    }
    if (!llvm::all_of(index, isNumber) || !llvm::all_of(sizesOf(tensor), isNumber) ||
        !llvm::equal(index, sizesOf(tensor), [](const Expr &at, const Expr &size) {
          return Ranges().provesWithin(at, size);
        }))
      break;
    if (auto constant = tensor.getDefiningOp<arith::ConstantOp>())
      if (auto table = dyn_cast<DenseIntElementsAttr>(constant.getValue()))
        return Expr(table.getValues<int64_t>()[linearize(index, sizesOf(tensor)).constantTerm()]);
    auto concat = tensor.getDefiningOp<ConcatOp>();
    if (!concat)
      break;
    Expr &position = index[concat.getAxis()];
    for (Value part : concat.getInputs()) {
      Expr length = sizesOf(part)[concat.getAxis()];
      tensor = part;
      if (position.constantTerm() < length.constantTerm())
        break;
      position = position - length;
    }
  }
  return Element(tensor, SizesAttr::get(tensor.getContext(), index));
}

/// Puts the ops of `block` in place of `op`, and gives what it yields.
SmallVector<Value> inlineBlock(Block &block, Operation *op) {
  Operation *yield = block.getTerminator();
  op->getBlock()->getOperations().splice(op->getIterator(), block.getOperations(), block.begin(),
                                         yield->getIterator());
  return llvm::to_vector(yield->getOperands());
}

void replace(Operation *op, ValueRange results) {
  op->replaceAllUsesWith(results);
  op->erase();
}

class Folder {
public:
  explicit Folder(func::FuncOp function) : function(function), ranges(rangesAround(function)) {
    forEachSymbolIn(function, [&](StringRef name) { used.insert(name); });
  }

  bool run() {
    function.walk([&](Operation *op) {
      if (auto read = dyn_cast<ReadSizesOp>(op))
        foldRead(read);
      else if (auto branch = dyn_cast<IfOp>(op))
        foldBranch(branch);
      else if (auto loop = dyn_cast<LoopOp>(op))
        foldLoop(loop);
    });
    dropUnfitFolds();
    for (const Fold &fold : folds)
      requireBounds(fold);
    if (!values.empty())
      replaceSymbols(function, values);
    for (const Fold &fold : folds)
      if (fold.rewrite)
        fold.rewrite();
    return !folds.empty();
  }

private:
  /// All symbols are replaced at once, so a fold that builds on another waits for the next round.
  void propose(Fold fold) {
    for (const auto &[name, value] : fold.values)
      if (mentioned.contains(name) || usesAny(value, values) ||
          llvm::any_of(boundsOn(name, value, ranges),
                       [&](const Condition &bound) { return ranges.proves(bound.negated()); }))
        return;
    for (const auto &[name, value] : fold.values) {
      values[name] = value;
      forEachSymbolIn(value, [&](StringRef other) { mentioned.insert(other); });
    }
    folds.push_back(std::move(fold));
  }

  void dropUnfitFolds() {
    while (!values.empty()) {
      llvm::StringSet<> unfit = findUnfitValues(function, values);
      if (unfit.empty())
        return;
      std::erase_if(folds, [&](const Fold &fold) {
        if (llvm::none_of(fold.values.keys(), [&](StringRef name) { return unfit.contains(name); }))
          return false;
        for (StringRef name : fold.values.keys())
          values.erase(name);
        return true;
      });
    }
  }

  void requireBounds(const Fold &fold) const {
    llvm::StringSet<> own = symbolsBoundWithin(fold.op);
    auto loop = dyn_cast<LoopOp>(fold.op);
    for (StringRef name : symbolsBoundBy(fold.op)) {
      if (!fold.values.contains(name))
        continue;
      const Expr &value = fold.values.at(name);
      GraphBuilder builder(fold.op);
      if (loop && llvm::is_contained(symbolsOfSteps(loop), name))
        builder.setInsertionPointToStart(loop.getBody());
      else if (usesAny(value, own) || usesAny(ranges.bounds(name).limit.value_or(0), own))
        builder.setInsertionPointAfter(fold.op);
      requireDeclaredBounds(builder, name, value, ranges);
    }
  }

  void foldRead(ReadSizesOp read) {
    Exprs sizes = sizesOf(read.getValues());
    for (auto [position, name] : llvm::enumerate(symbolsBoundBy(read))) {
      std::variant<Expr, Element> source =
          trace(read.getValues(), delinearize(static_cast<int64_t>(position), sizes));
      if (const auto *element = std::get_if<Element>(&source)) {
        auto &earlier = reads[*element];
        const auto *found = llvm::find_if(earlier, [&](const auto &other) {
          return other.first->isAncestor(read->getParentRegion());
        });
        if (found == earlier.end()) {
          earlier.emplace_back(read->getParentRegion(), name);
          continue;
        }
        source = Expr::symbol(found->second);
      }
      // A front end may name a long formula so, to keep those that build on it short.
      constexpr unsigned kMostComplexity = 24;
      if (used.contains(name) && std::get<Expr>(source).complexity() <= kMostComplexity)
        propose({read, {{name, std::get<Expr>(source)}}});
    }
  }

  void foldBranch(IfOp branch) {
    auto yielded = [&](Region &region) { return region.front().getTerminator()->getOperands(); };
    auto sizesFrom = [&](Region &region) {
      return matchSizes(branch.getBinds(), branch.getResultTypes(), yielded(region).getTypes());
    };
    if (std::optional<bool> flag = decideFlag(branch.getCondition(), ranges)) {
      Region *taken = &branch->getRegion(*flag ? 0 : 1);
      return propose({branch, sizesFrom(*taken),
                      [=] { replace(branch, inlineBlock(taken->front(), branch)); }});
    }
    SymbolValues otherwise = sizesFrom(branch.getElseRegion());
    SymbolValues inThen = sizesFrom(branch.getThenRegion());
    for (StringRef name : symbolsBoundBy(branch))
      if (inThen.at(name) == otherwise.at(name))
        propose({branch, {{name, inThen.at(name)}}});
    // A branch that fails yields anything.
    if (branch->walk([](RequireOp) { return WalkResult::interrupt(); }).wasInterrupted())
      return;
    for (auto [result, a, b] : llvm::zip_equal(branch.getResults(), yielded(branch.getThenRegion()),
                                               yielded(branch.getElseRegion())))
      if (a == b && a.getType() == result.getType() && !result.use_empty())
        propose({branch, {}, [=, result = result]() mutable {
                   result.replaceAllUsesWith(
                       branch.getThenRegion().front().getTerminator()->getOperand(
                           result.getResultNumber()));
                 }});
  }

  /// The symbols of the results, given the carried values at the end and the number of steps.
  static SymbolValues resultSizes(LoopOp loop, TypeRange last, const Expr &steps) {
    SymbolValues sizes = matchSizes(loop.getBinds(), loop.getCarriedResults().getTypes(), last);
    if (loop.getCondition() && !loop.getStackedResults().empty())
      sizes.try_emplace(*sizesOf(loop.getStackedResults().front()).front().asSymbol(), steps);
    return sizes;
  }

  void foldLoop(LoopOp loop) {
    std::optional<Expr> limit = loop.getLimit();
    Value condition = loop.getCondition();
    if (limit == Expr(0) || (condition && decideFlag(condition, ranges) == false))
      return skipLoop(loop);
    if (limit == Expr(1) && !condition)
      return inlineOnlyStep(loop);
    foldCarried(loop);
    if (!limit || !condition || decideFlag(condition, ranges) != true ||
        decideFlag(loop.getNextCondition(), ranges) != true)
      return;
    SymbolValues steps;
    if (!loop.getStackedResults().empty())
      steps[*sizesOf(loop.getStackedResults().front()).front().asSymbol()] =
          ranges.simplify(max(*limit, 0));
    propose({loop, steps, [=]() mutable {
               if (!loop.getStackedResults().empty())
                 loop.setToAttr(SizesAttr::get(
                     loop.getContext(), Exprs{sizesOf(loop.getStackedResults().front()).front()}));
               loop.getBody()->getTerminator()->eraseOperand(0);
               loop.getConditionMutable().clear();
             }});
  }

  void skipLoop(LoopOp loop) {
    propose({loop, resultSizes(loop, loop.getInitial().getTypes(), 0), [=]() mutable {
               GraphBuilder builder(loop);
               SmallVector<Value> results(loop.getInitial());
               for (Value stacked : loop.getStackedResults())
                 results.push_back(builder.constant(builder.getZeroAttr(elementTypeOf(stacked)),
                                                    sizesOf(stacked)));
               replace(loop, results);
             }});
  }

  void inlineOnlyStep(LoopOp loop) {
    SymbolValues sizes = matchSizes(loop.getBinds(), loop.getBody()->getArgumentTypes(),
                                    loop.getInitial().getTypes());
    sizes[loop.getCounter()] = 0;
    for (const auto &[name, size] : resultSizes(loop, loop.getNextCarried().getTypes(), 1)) {
      Expr value = substitute(size, sizes);
      sizes[name] = value;
    }
    propose({loop, sizes, [=]() mutable {
               for (auto [argument, start] :
                    llvm::zip_equal(loop.getBody()->getArguments(), loop.getInitial()))
                 argument.replaceAllUsesWith(start);
               SmallVector<Value> results = inlineBlock(*loop.getBody(), loop);
               GraphBuilder builder(loop);
               for (size_t i = loop.getInitial().size(); i < results.size(); ++i)
                 results[i] = builder.broadcast(results[i], sizesOf(loop.getResult(i)));
               replace(loop, results);
             }});
  }

  /// Sizes and values that are the same in every step.
  void foldCarried(LoopOp loop) {
    ArrayAttr binds = loop.getBinds();
    SmallVector<Type> carried(loop.getBody()->getArgumentTypes());
    SymbolValues first = matchSizes(binds, carried, loop.getInitial().getTypes());
    SymbolValues next = matchSizes(binds, carried, loop.getNextCarried().getTypes());
    SymbolValues last = matchSizes(binds, loop.getCarriedResults().getTypes(), carried);
    for (StringRef name : binds.getAsValueRange<StringAttr>()) {
      if (first.contains(name) &&
          (next.at(name) == first.at(name) || next.at(name) == Expr::symbol(name)))
        propose({loop, {{name, first.at(name)}}});
      else if (last.contains(name) && !usesAny(last.at(name), first))
        propose({loop, {{name, last.at(name)}}});
    }
    for (auto [argument, start, update, result] :
         llvm::zip_equal(loop.getBody()->getArguments(), loop.getInitial(), loop.getNextCarried(),
                         loop.getCarriedResults())) {
      if ((update != argument && update != start) || argument.getType() != start.getType() ||
          result.getType() != start.getType() || (argument.use_empty() && result.use_empty()))
        continue;
      propose({loop, {}, [=, number = argument.getArgNumber()]() mutable {
                 loop.getBody()->getArgument(number).replaceAllUsesWith(loop.getInitial()[number]);
                 loop.getResult(number).replaceAllUsesWith(loop.getInitial()[number]);
               }});
    }
  }

  func::FuncOp function;
  Ranges ranges;
  llvm::StringSet<> used;
  /// In program order, with those of an op after those within it.
  std::vector<Fold> folds;
  /// Of all folds, and the symbols in them.
  SymbolValues values;
  llvm::StringSet<> mentioned;
  /// The symbols that have each element as their value, and where.
  DenseMap<Element, SmallVector<std::pair<Region *, StringRef>, 1>> reads;
};

} // namespace

std::optional<bool> decideFlag(Value flag, const Ranges &ranges) {
  if (auto constant = dyn_cast_if_present<IntegerAttr>(splatValue(flag)))
    return !constant.getValue().isZero();
  auto compare = flag.getDefiningOp<arith::CmpIOp>();
  std::optional<Expr> a = compare ? indexExprOf(compare.getLhs()) : std::nullopt;
  std::optional<Expr> b = compare ? indexExprOf(compare.getRhs()) : std::nullopt;
  if (!a || !b)
    return std::nullopt;
  using enum Condition::Relation;
  using Predicate = arith::CmpIPredicate;
  const std::map<Predicate, Condition> conditions = {
      {Predicate::eq, {*a, Equal, *b}}, {Predicate::ne, {*a, NotEqual, *b}},
      {Predicate::slt, {*a, Less, *b}}, {Predicate::sle, {*a, LessOrEqual, *b}},
      {Predicate::sgt, {*b, Less, *a}}, {Predicate::sge, {*b, LessOrEqual, *a}}};
  auto found = conditions.find(compare.getPredicate());
  if (found == conditions.end())
    return std::nullopt;
  if (ranges.proves(found->second))
    return true;
  return ranges.proves(found->second.negated()) ? std::optional(false) : std::nullopt;
}

bool foldControl(func::FuncOp function) { return Folder(function).run(); }

} // namespace fusec
