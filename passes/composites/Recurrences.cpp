// Formulas of which each step needs the one before: elimination, and a running logsumexp.
#include "dialects/fuse/ControlOps.h"
#include "passes/composites/Expansion.h"
#include "runtime/support/Error.h"

using namespace mlir;
using arith::CmpIPredicate;

namespace fusec::composites {
namespace {

/// Laplace's expansion, for the last rows of [matrices, n, n] and as many columns.
Value expandMinor(Expansion &b, Value x, ArrayRef<int64_t> columns) {
  Exprs sizes = sizesOf(x);
  Value total;
  for (auto [place, column] : llvm::enumerate(columns)) {
    Value term = b.view(x, sizes[0], {Expr::variable(0), sizes[1] - std::ssize(columns), column});
    SmallVector<int64_t> others(columns);
    llvm::erase(others, column);
    if (!others.empty())
      term = b.multiply(term, expandMinor(b, x, others));
    if (place == 0)
      total = term;
    else
      total = place % 2 == 0 ? b.add(total, term) : b.subtract(total, term);
  }
  return total;
}

/// One step of Gauss's elimination, with the greatest element of the column as its pivot. Gives the
/// matrices, of which only the later rows and columns count, and the pivots with the sign of the
/// swap.
std::pair<Value, Value> eliminate(Expansion &b, Value x, const Expr &step) {
  Exprs sizes = sizesOf(x);
  Exprs at = identityIndex(3);
  Exprs lines = {sizes[0], sizes[1]};
  auto compare = [&](CmpIPredicate predicate, ArrayRef<Expr> over, const Expr &index, Value other) {
    return b.make<arith::CmpIOp>(predicate, b.iota(over, index), other);
  };
  Value column = b.view(x, lines, {at[0], at[1], step});
  Value isOpen = compare(CmpIPredicate::sge, lines, at[1], b.iota(lines, step));
  Value chosen =
      b.call("argmax", b.select(isOpen, b.make<math::AbsFOp>(column), -1.0),
             tensorType(sizes[0], b.getI64Type()), b.getNamedAttr("axis", b.getI64IntegerAttr(1)))
          .front();
  Value pivotRow =
      b.gather(x, {b.iota(lines, at[0]), b.view(chosen, lines, at[0]), b.iota(lines, at[1])},
               /*wrap=*/false);

  // The row of this step takes the place of the pivot's.
  Value isChosen = compare(CmpIPredicate::eq, lines, at[1], b.view(chosen, lines, at[0]));
  Value leading = b.select(isChosen, b.view(x, lines, {at[0], step, step}), column);
  Value pivots = b.view(pivotRow, lines, {at[0], step});
  Value factors = b.select(b.equal(pivots, 0.0), 0.0, b.divide(leading, pivots));
  Value swapped =
      b.select(b.view(isChosen, sizes, {at[0], at[1]}), b.view(x, sizes, {at[0], step, at[2]}), x);
  Value rest = b.make<math::FmaOp>(b.view(b.make<arith::NegFOp>(factors), sizes, {at[0], at[1]}),
                                   b.view(pivotRow, sizes, {at[0], at[2]}), swapped);
  // What rounding leaves in the earlier columns would shrink into slow subnormals.
  Value isLater = compare(CmpIPredicate::sgt, sizes, at[2], b.iota(sizes, step));

  Value pivot = b.view(pivotRow, sizes[0], {at[0], step});
  Value stays = compare(CmpIPredicate::eq, sizes[0], step, chosen);
  return {b.select(isLater, rest, 0.0), b.select(stays, pivot, b.make<arith::NegFOp>(pivot))};
}

/// Products are in f64, where those of narrower floats keep their range and most of their bits.
Values determinant(Expansion &b) {
  constexpr int64_t kLargestClosedForm = 3;
  Exprs batch = sizesOf(b.operand(0));
  if (batch.size() < 2 || batch.back() != batch[batch.size() - 2])
    fail("needs square matrices in the last two axes of operand 0");
  Expr side = batch.back();
  batch.pop_back_n(2);
  Value x = b.reshape(b.widened(0), {product(batch), side, side});
  Type wide = b.getF64Type();
  Value result = b.constant(b.getF64FloatAttr(1), product(batch));
  std::optional<int64_t> known = side.asConstant();
  if (!known || *known > kLargestClosedForm) {
    auto body = [&](const Expr &step, ValueRange carried) {
      auto [rest, pivot] = eliminate(b, carried[1], step);
      return SmallVector<Value>{b.multiply(carried[0], b.convert(pivot, wide)), rest};
    };
    result = createLoop(b, side, {result, x}, body).getResult(0);
  } else if (*known > 0) {
    result = expandMinor(b, b.convert(x, wide), llvm::to_vector(llvm::seq(*known)));
  }
  return {b.narrow(b.reshape(result, batch))};
}

/// Each sum is held relative to the greatest element so far. A scan finds those, so all
/// exponentials are outside the loop, whose step is one multiply-add.
Values logCumSumExp(Expansion &b) {
  int64_t axis = b.axis();
  Exprs sizes = sizesOf(b.operand(0));
  auto order = llvm::to_vector(llvm::seq<int64_t>(std::ssize(sizes)));
  std::swap(order[0], order[axis]);
  std::swap(sizes[0], sizes[axis]);
  Value x = b.transpose(b.widened(0), order);
  Value peak = b.scan(Combiner::Max, x, 0);
  // Two equal infinities have no difference.
  auto share = [&](Value below) {
    return b.convert(
        b.select(b.equal(below, peak), 1.0, b.make<math::ExpOp>(b.subtract(below, peak))),
        b.getF64Type());
  };
  Exprs before = identityIndex(sizes.size());
  before[0] = max(before[0] - 1, 0);
  Value rescale = share(b.view(peak, sizes, before));
  Value terms = share(x);

  Exprs row(llvm::drop_begin(sizes));
  auto body = [&](const Expr &step, ValueRange carried) {
    Exprs index = identityIndex(row.size());
    index.insert(index.begin(), step);
    Value sum =
        b.add(b.multiply(carried.front(), b.view(rescale, row, index)), b.view(terms, row, index));
    return SmallVector<Value>{sum, sum};
  };
  Value sums = createLoop(b, sizes[0], b.constant(b.getF64FloatAttr(0), row), body).getResult(1);
  Value logarithm = b.make<math::Log1pOp>(b.convert(b.subtract(sums, 1.0), elementTypeOf(x)));
  return {b.narrow(b.transpose(b.add(peak, logarithm), order))};
}

constexpr Composite kComposites[] = {{"determinant", 1, 1, determinant},
                                     {"log_cumsum_exp", 1, 1, logCumSumExp}};

} // namespace

ArrayRef<Composite> recurrenceComposites() { return kComposites; }

} // namespace fusec::composites
