#include "passes/composites/Cache.h"

#include "runtime/support/Error.h"

using namespace mlir;
using arith::CmpIPredicate;

namespace fusec::composites {
namespace {

enum Operand : uint8_t { Past, Fresh, Starts };
enum Axis : uint8_t { Batch, Head, Row, Column };

/// Touches only the new rows, so it costs next to nothing where the cache is updated in place.
Value overwritten(Expansion &b, Value cache) {
  Exprs sizes = sizesOf(b.operand(Fresh));
  auto along = [&](Axis axis) { return b.iota(sizes, Expr::variable(axis)); };
  Value rows =
      b.make<arith::AddIOp>(b.view(b.operand(Starts), sizes, Expr::variable(Batch)), along(Row));
  return b.scatter(cache, {along(Batch), along(Head), rows, along(Column)}, b.operand(Fresh),
                   /*wrap=*/false);
}

/// Zeros from each sequence's start on. As a pass of its own, it runs as fast as a plain copy.
Value cleared(Expansion &b, Value cache) {
  Exprs sizes = sizesOf(cache);
  Value isOld = b.make<arith::CmpIOp>(CmpIPredicate::slt, b.iota(sizes, Expr::variable(Row)),
                                      b.view(b.operand(Starts), sizes, Expr::variable(Batch)));
  return b.select(isOld, cache, b.constantLike(cache, 0));
}

} // namespace

Values appendToCache(Expansion &b) {
  Value past = b.operand(Past);
  Exprs sizes = sizesOf(past);
  Exprs fresh = sizesOf(b.operand(Fresh));
  Type element = elementTypeOf(past);
  if (sizes.size() != 4 || fresh.size() != 4 || elementTypeOf(b.operand(Fresh)) != element)
    fail("needs operands 0 and 1 to have one element type, and rank 4: [batch, heads, positions, "
         "features]");
  b.checkHasSizes(Fresh, {sizes[Batch], sizes[Head], fresh[Row], sizes[Column]});
  b.checkHasSizes(Starts, sizes[Batch]);
  if (!elementTypeOf(b.operand(Starts)).isInteger(64))
    fail("needs i64 in operand 2; convert it first");

  Exprs added = sizes;
  added[Row] = b.size("length").value_or(sizes[Row]) - sizes[Row];
  b.demand({0, Condition::Relation::LessOrEqual, added[Row]}, "\"append\"",
           "needs a length that is at least the cache's");
  Value cache =
      added[Row] == 0 ? past : b.concat(Row, {past, b.constant(b.getZeroAttr(element), added)});
  return {overwritten(b, b.flag("keep_rest") ? cache : cleared(b, cache))};
}

} // namespace fusec::composites
