#include "passes/composites/GroupedMatmul.h"

#include "dialects/fuse/ControlOps.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec::composites {
namespace {

Values groupedMatmul(Expansion &b) {
  enum : uint8_t { Rows, Weights, Choices, Bias };
  Exprs rows = sizesOf(b.operand(Rows));
  Exprs weights = sizesOf(b.operand(Weights));
  Exprs choices = sizesOf(b.operand(Choices));
  if (rows.size() != 2 || weights.size() != 3 || choices.size() != 2 ||
      !elementTypeOf(b.operand(Choices)).isInteger(64))
    fail("needs floats [rows, depth] and [groups, depth, columns], and i64 [rows, choices]");
  const Expr &groups = weights[0];
  const Expr &columns = weights[2];
  b.checkHasSizes(Weights, {groups, rows[1], columns});
  b.checkHasSizes(Choices, {rows[0], choices[1]});
  if (b.operandCount() > Bias)
    b.checkHasSizes(Bias, {groups, columns});
  Value x = b.widened(Rows);
  Value matrices = b.widened(Weights);
  Value bias = b.operandCount() > Bias ? b.widened(Bias) : nullptr;

  Expr total = product(choices);
  Value chosen = b.reshape(b.operand(Choices), total);
  Value order = b.sort(chosen, 0, total, /*descending=*/false);
  Value sources =
      b.gather(b.iota(total, floorDiv(Expr::variable(0), choices[1])), order, /*wrap=*/false);
  // This also reports a choice that is no group.
  Value counts = b.scatter(b.constant(b.getI64IntegerAttr(0), groups), chosen,
                           b.constantLike(chosen, 1), /*wrap=*/false, Combiner::Sum);
  Value starts = b.make<arith::SubIOp>(b.scan(Combiner::Sum, counts, 0), counts);

  Value blank = b.constant(b.getZeroAttr(elementTypeOf(x)), {total, columns});
  LoopOp loop = createLoop(b, groups, blank, [&](const Expr &group, ValueRange carried) {
    Expr count = declareSymbol(b, {.name = "rows", .limit = total + 1});
    ReadSizesOp::create(b, b.getStrArrayAttr(*count.asSymbol()), b.view(counts, {}, group));
    Value places =
        b.make<arith::AddIOp>(b.view(starts, count, group), b.iota(count, Expr::variable(0)));
    auto rowsOf = [&](Value list, const Expr &width) {
      return Values{
          b.view(b.gather(list, places, /*wrap=*/false), {count, width}, Expr::variable(0)),
          b.iota({count, width}, Expr::variable(1))};
    };
    Value matrix =
        b.view(matrices, {rows[1], columns}, {group, Expr::variable(0), Expr::variable(1)});
    Value sums =
        b.contract("mk,kn->mn", b.gather(x, rowsOf(sources, rows[1]), /*wrap=*/false), matrix);
    if (bias)
      sums = b.add(sums, b.view(bias, {count, columns}, {group, Expr::variable(1)}));
    return SmallVector<Value>{b.scatter(carried[0], rowsOf(order, columns), sums, /*wrap=*/false)};
  });
  return {b.narrow(b.reshape(loop.getResult(0), {choices[0], choices[1], columns}))};
}

constexpr Composite kComposites[] = {{"grouped_matmul", 3, 4, groupedMatmul}};

} // namespace

ArrayRef<Composite> groupedMatmulComposites() { return kComposites; }

} // namespace fusec::composites
