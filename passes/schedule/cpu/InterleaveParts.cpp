#include "passes/schedule/cpu/InterleaveParts.h"

#include "dialects/fuse/ColumnParts.h"
#include "dialects/fuse/GraphBuilder.h"

using namespace mlir;

namespace fusec {
namespace {

/// Where in each row of its source a view starts, if it takes the same run of columns from all.
std::optional<int64_t> firstColumnOf(ViewOp view, const Ranges &symbols) {
  Exprs from = sizesOf(view.getSource());
  Exprs to = sizesOf(view);
  if (from.empty() || to.empty() ||
      product(ArrayRef(from).drop_back()) != product(ArrayRef(to).drop_back()))
    return std::nullopt;
  Exprs index = identityIndex(to.size());
  Exprs rows = to;
  rows.back() = from.back();
  return symbols.over(to)
      .simplify(linearize(view.getMap().getResults(), from) - linearize(index, rows))
      .asConstant();
}

/// Follows the result through elementwise ops, before and after it is split.
std::optional<ColumnParts> findParts(ContractOp contract) {
  Ranges ranges = rangesAround(contract);
  std::optional<int64_t> columns = sizesOf(contract).back().asConstant();
  if (!columns)
    return std::nullopt;
  std::optional<int64_t> width;
  DenseSet<Value> whole = {contract.getResult()};
  // A bit for each part that a value is made from.
  DenseMap<Value, unsigned> madeFrom;
  bool allMeet = false;
  for (Operation *op = contract->getNextNode(); op; op = op->getNextNode()) {
    auto view = dyn_cast<ViewOp>(op);
    bool readsWhole = llvm::any_of(op->getOperands(), [&](Value x) { return whole.contains(x); });
    if (readsWhole && !view && !isElementwise(op))
      return std::nullopt;
    if (readsWhole && view) {
      std::optional<int64_t> first = firstColumnOf(view, ranges);
      std::optional<int64_t> taken = first ? sizesOf(view).back().asConstant() : std::nullopt;
      if (taken != columns) {
        if (!taken || *taken < 2 || *taken != width.value_or(*taken) || *columns % *taken != 0 ||
            *first % *taken != 0 || *columns / *taken > ColumnParts::kMostParts)
          return std::nullopt;
        width = taken;
        madeFrom[view] = 1U << (*first / *taken);
        continue;
      }
    }
    if (readsWhole) {
      whole.insert_range(op->getResults());
    } else if (width && (isElementwise(op) || (view && firstColumnOf(view, ranges) == 0))) {
      unsigned parts = 0;
      for (Value operand : op->getOperands())
        parts |= madeFrom.lookup(operand);
      madeFrom[op->getResult(0)] = parts;
      allMeet |= llvm::popcount(parts) == *columns / *width;
    }
  }
  return allMeet ? std::optional(ColumnParts{*columns / *width, *width}) : std::nullopt;
}

} // namespace

void interleaveParts(ContractOp contract, int64_t axis) {
  std::optional<ColumnParts> parts = findParts(contract);
  if (!parts)
    return;
  constexpr int64_t kRun = ColumnParts::kRun;
  GraphBuilder builder(contract);
  Exprs sizes = sizesOf(contract.getRhs());
  Exprs index = identityIndex(sizes.size());
  Expr column = index[axis];
  Expr position = floorDiv(column, parts->round()) * kRun + mod(column, kRun);
  sizes[axis] = parts->columns();
  index[axis] =
      floorDiv(mod(column, parts->round()), kRun) * parts->width + min(position, parts->width - 1);
  contract.getRhsMutable().set(
      builder.view(contract.getRhs(), sizes, Ranges().over(sizes).simplify(index)));
  contract->setAttr(kColumnPartsAttr, builder.getDenseI64ArrayAttr({parts->count, parts->width}));

  Exprs plain = sizesOf(contract);
  sizes = plain;
  sizes.back() = parts->columns();
  contract.getResult().setType(tensorType(sizes, elementTypeOf(contract)));
  index = identityIndex(plain.size());
  index.back() =
      parts->columnOf(floorDiv(index.back(), parts->width), mod(index.back(), parts->width));
  builder.setInsertionPointAfter(contract);
  Value restored = builder.view(contract, plain, Ranges().over(plain).simplify(index));
  if (restored != contract.getResult())
    contract.getResult().replaceAllUsesExcept(restored, restored.getDefiningOp());
}

} // namespace fusec
