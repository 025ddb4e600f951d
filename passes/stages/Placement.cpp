#include "passes/stages/Placement.h"

#include "passes/common/GraphUtils.h"
#include "passes/stages/Unroll.h"

#include <deque>

using namespace mlir;

namespace fusec {
namespace {

std::string summedLetters(const Equation &letters) {
  std::string summed;
  llvm::copy_if(letters.lhs, std::back_inserter(summed),
                [&](char letter) { return !letters.result.contains(letter); });
  return summed;
}

/// The position within a row, as an index into `sizes`.
Exprs innerIndex(ArrayRef<Expr> sizes, const StagedKernel &kernel) {
  Exprs axes(ArrayRef<Expr>(identityIndex(kernel.axisCount)).drop_front(kernel.outerCount));
  Exprs extents = kernel.extents(kernel.outerCount, kernel.axisCount);
  auto isUnit = [](const Expr &size) { return size == 1; };
  if (sizes == ArrayRef<Expr>(extents) && llvm::none_of(sizes, isUnit))
    return axes;
  return kernel.ranges.simplify(delinearize(linearize(axes, extents), sizes));
}

class Placer {
public:
  Placer(ArrayRef<Operation *> ops, StagedKernel &kernel, RearrangementCache &cache)
      : kernel(kernel), cache(cache), members(ops.begin(), ops.end()) {
    for (Operation *op : ops)
      for (Value operand : op->getOperands())
        users[operand].push_back(op);
  }

  DenseMap<Value, Placement> run(ArrayRef<Value> roots, bool reduces) {
    Value anchor = roots.front();
    Operation *reduction = reduces ? anchor.getDefiningOp() : nullptr;
    if (auto scan = dyn_cast_if_present<ScanOp>(reduction))
      return runFromScan(scan, roots);
    Exprs extents = sizesOf(anchor);
    kernel.outerCount = extents.size();
    if (reduction)
      extents.append(reducedSizes(reduction));
    kernel.axisCount = extents.size();
    kernel.ranges = kernel.ranges.over(extents);
    hasRows = isa_and_present<ReduceOp>(reduction);
    rowCount = product(sizesOf(anchor));

    Exprs rowIndex = kernel.ranges.simplify(identityIndex(kernel.outerCount));
    assign(anchor, {rowIndex, true});
    // What no view ties to the anchor follows it in memory order.
    for (Value root : roots) {
      spread(roots);
      if (placements.contains(root))
        continue;
      auto follow = [&](ArrayRef<Expr> sizes, int64_t tinyExtent) {
        auto after = [&](const Exprs &index, Value leader, bool perRow) {
          if (product(sizes) == product(sizesOf(leader)))
            assign(root,
                   {kernel.ranges.simplify(delinearize(linearize(index, sizesOf(leader)), sizes)),
                    perRow, tinyExtent});
        };
        after(rowIndex, anchor, true);
        if (hasRows)
          after(operandIndex(reduction, 0, rowIndex, kernel), reduction->getOperand(0), false);
      };
      Exprs sizes = sizesOf(root);
      follow(sizes, 0);
      if (!sizes.empty() && isTiny(sizes.back()) && !isa_and_present<ContractOp>(reduction))
        follow(ArrayRef(sizes).drop_back(), sizes.back().constantTerm());
    }
    return std::move(placements);
  }

private:
  DenseMap<Value, Placement> runFromScan(ScanOp scan, ArrayRef<Value> roots) {
    Exprs extents = sizesOf(scan);
    std::rotate(extents.begin() + scan.getAxis(), extents.begin() + scan.getAxis() + 1,
                extents.end());
    kernel.axisCount = extents.size();
    kernel.outerCount = kernel.axisCount - 1;
    kernel.ranges = kernel.ranges.over(extents);
    rowCount = product(ArrayRef(extents).drop_back());
    Exprs index = identityIndex(kernel.outerCount);
    index.insert(index.begin() + scan.getAxis(), Expr::variable(kernel.outerCount));
    assign(scan, {kernel.ranges.simplify(index), false});
    spread(roots);
    return std::move(placements);
  }

  void assign(Value value, const Placement &placement) {
    // A constant is shared by ops that have nothing else to do with each other.
    if (placements.try_emplace(value, placement).second && !splatValue(value) &&
        placement.tinyExtent == 0)
      pending.push_back(value);
  }

  void spread(ArrayRef<Value> roots) {
    SmallVector<Value> unplaced(roots);
    for (; !pending.empty(); pending.pop_front()) {
      llvm::erase_if(unplaced, [&](Value root) { return placements.contains(root); });
      if (unplaced.empty())
        return;
      Value value = pending.front();
      Placement placement = placements.at(value);
      if (Operation *op = value.getDefiningOp(); members.contains(op))
        placeOperands(op, placement);
      for (Operation *user : users.lookup(value))
        if (!placements.contains(user->getResult(0)))
          placeResults(user, value, placement);
    }
  }

  const std::optional<Rearrangement> &rearrangement(ViewOp view) {
    auto [entry, isNew] = cache.try_emplace(view);
    if (isNew)
      entry->second = Rearrangement::of(view, kernel.ranges);
    return entry->second;
  }

  /// For an index that reaches every element of `value`, maybe many times.
  void assignIfPerRow(Value value, const Exprs &index) {
    bool movesInRow =
        llvm::any_of(llvm::seq(kernel.outerCount, kernel.axisCount), [&](unsigned axis) {
          return llvm::any_of(index, [&](const Expr &position) { return position.uses(axis); });
        });
    if (!movesInRow && product(sizesOf(value)) == rowCount)
      assign(value, {index, true});
  }

  void placeOperands(Operation *op, const Placement &placement) {
    if (isElementwise(op) || isa<ScanOp>(op)) {
      for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
        assign(value, placement);
    } else if (auto reduce = dyn_cast<ReduceOp>(op)) {
      if (placement.perRow && product(reducedSizes(op)) == kernel.rowLength())
        assign(reduce.getInput(), {operandIndex(op, 0, placement.index, kernel), false});
    } else if (auto view = dyn_cast<ViewOp>(op)) {
      if (placements.contains(view.getSource()) || splatValue(view) || !rearrangement(view))
        return;
      Exprs index = llvm::map_to_vector<4>(view.getMap().getResults(), [&](const Expr &result) {
        return kernel.ranges.simplify(result.compose(placement.index));
      });
      if (rearrangement(view)->repeats.empty())
        assign(view.getSource(), {index, placement.perRow});
      else if (!placement.perRow)
        assignIfPerRow(view.getSource(), index);
    }
  }

  void placeResults(Operation *op, Value operand, const Placement &placement) {
    auto gather = dyn_cast<GatherOp>(op);
    if (isElementwise(op) || isa<ScanOp>(op) ||
        (gather && llvm::is_contained(gather.getIndices(), operand))) {
      assign(op->getResult(0), placement);
    } else if (auto reduce = dyn_cast<ReduceOp>(op); reduce && !placement.perRow) {
      assignIfPerRow(reduce, keptIndex(reduce, placement.index));
    } else if (auto view = dyn_cast<ViewOp>(op); view && rearrangement(view)) {
      placeRearranged(view, *rearrangement(view), placement);
    }
  }

  void placeRearranged(ViewOp view, const Rearrangement &parts, const Placement &source) {
    auto extentsOf = [&](ArrayRef<unsigned> digits) {
      return llvm::map_to_vector<4>(digits, [&](unsigned id) { return parts.digits.extent(id); });
    };
    Exprs values(parts.digits.variableCount());
    auto setDigits = [&](ArrayRef<unsigned> digits, const Exprs &index) {
      for (auto [id, value] : llvm::zip_equal(digits, kernel.ranges.simplify(index)))
        values[id] = value;
    };
    if (!parts.repeats.empty()) {
      if (!hasRows || !source.perRow || product(extentsOf(parts.repeats)) != kernel.rowLength())
        return;
      setDigits(parts.repeats, innerIndex(extentsOf(parts.repeats), kernel));
    }
    Expr offset = kernel.ranges.simplify(linearize(source.index, sizesOf(view.getSource())));
    setDigits(parts.sourceDigits, delinearize(offset, extentsOf(parts.sourceDigits)));
    Exprs index = llvm::map_to_vector<4>(parts.index, [&](const Expr &position) {
      return kernel.ranges.simplify(position.compose(values));
    });
    assign(view, {index, source.perRow && parts.repeats.empty()});
  }

  StagedKernel &kernel;
  RearrangementCache &cache;
  DenseSet<Operation *> members;
  DenseMap<Value, SmallVector<Operation *, 2>> users;
  bool hasRows = false;
  Expr rowCount;
  DenseMap<Value, Placement> placements;
  std::deque<Value> pending;
};

} // namespace

std::optional<Rearrangement> Rearrangement::of(ViewOp view, const Ranges &symbols) {
  Exprs sourceSizes = sizesOf(view.getSource());
  Rearrangement parts{symbols.over(sizesOf(view)), identityIndex(view.getType().getRank())};
  Ranges &digits = parts.digits;
  auto open = llvm::to_vector(llvm::seq(digits.variableCount()));
  Expr offset = digits.simplify(linearize(view.getMap().getResults(), sourceSizes));
  while (std::optional<Split> split = findSplit(offset, digits, [](unsigned) { return true; })) {
    if (open.size() == kMaxAxes)
      return std::nullopt;
    unsigned high = digits.addVariable(floorDiv(digits.extent(split->variable), split->factor));
    unsigned low = digits.addVariable(split->factor);
    Expr joined = Expr::variable(high) * split->factor + Expr::variable(low);
    offset = digits.simplify(offset.replaceVariable(split->variable, joined));
    for (Expr &position : parts.index)
      position = position.replaceVariable(split->variable, joined);
    auto *place = llvm::find(open, split->variable);
    *place = low;
    open.insert(place, high);
  }

  llvm::erase_if(open, [&](unsigned id) { return digits.extent(id) == 1; });
  Expr covered = 1;
  while (offset != 0) {
    auto *next = llvm::find_if(
        open, [&](unsigned id) { return offset.uses(id) && offset.strideAlong(id) == covered; });
    if (next == open.end())
      return std::nullopt;
    parts.sourceDigits.insert(parts.sourceDigits.begin(), *next);
    offset = offset.replaceVariable(*next, 0);
    covered = covered * digits.extent(*next);
    open.erase(next);
  }
  parts.repeats = open;
  return covered == product(sourceSizes) ? std::optional(parts) : std::nullopt;
}

DenseMap<Value, Placement> place(ArrayRef<Operation *> ops, ArrayRef<Value> roots, bool reduces,
                                 StagedKernel &kernel, RearrangementCache &cache) {
  return Placer(ops, kernel, cache).run(roots, reduces);
}

bool passesThrough(ScatterOp scatter, unsigned axis) {
  return llvm::any_of(scatter.getIndices(),
                      [&](Value index) { return indexExprOf(index) == Expr::variable(axis); });
}

Exprs placeUpdates(ScatterOp scatter, StagedKernel &kernel) {
  Exprs sizes = sizesOf(scatter.getUpdates());
  Exprs index(sizes.size());
  kernel.ranges = kernel.ranges.over({});
  for (bool outer : {true, false}) {
    kernel.outerCount = kernel.ranges.variableCount();
    for (auto [axis, size] : llvm::enumerate(sizes))
      if (passesThrough(scatter, axis) == outer)
        index[axis] = Expr::variable(kernel.ranges.addVariable(size));
  }
  kernel.axisCount = sizes.size();
  return kernel.ranges.simplify(index);
}

Exprs reducedSizes(Operation *reduction) {
  Exprs sizes = sizesOf(reduction->getOperand(0));
  if (auto reduce = dyn_cast<ReduceOp>(reduction))
    return llvm::map_to_vector<4>(reduce.getAxes(), [&](int64_t axis) { return sizes[axis]; });
  Equation letters = cast<ContractOp>(reduction).getLetters();
  return llvm::map_to_vector<4>(summedLetters(letters),
                                [&](char letter) { return sizes[letters.lhs.find(letter)]; });
}

Exprs keptIndex(ReduceOp reduce, Exprs inputIndex) {
  for (int64_t axis : llvm::reverse(reduce.getAxes()))
    inputIndex.erase(inputIndex.begin() + axis);
  return inputIndex;
}

Exprs operandIndex(Operation *reduction, unsigned operand, ArrayRef<Expr> rowIndex,
                   const StagedKernel &kernel) {
  Exprs inner = innerIndex(reducedSizes(reduction), kernel);
  if (auto reduce = dyn_cast<ReduceOp>(reduction)) {
    Exprs index(rowIndex);
    for (auto [axis, position] : llvm::zip_equal(reduce.getAxes(), inner))
      index.insert(index.begin() + axis, position);
    return index;
  }
  Equation letters = cast<ContractOp>(reduction).getLetters();
  std::string summed = summedLetters(letters);
  return llvm::map_to_vector<4>(operand == 0 ? letters.lhs : letters.rhs, [&](char letter) {
    return letters.result.contains(letter) ? rowIndex[letters.result.find(letter)]
                                           : inner[summed.find(letter)];
  });
}

} // namespace fusec
