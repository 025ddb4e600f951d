#include "passes/composites/Cache.h"

#include "runtime/support/Error.h"

using namespace mlir;
using arith::CmpIPredicate;

namespace fusec::composites {
namespace {

enum Operand : uint8_t { Past, Fresh, Starts };
enum Axis : uint8_t { Batch, Head, Row, Column };

/// Indices of a gather or a scatter that pass every axis through but that of the rows.
Values atRows(Expansion &b, Value rows) {
  Exprs sizes = sizesOf(rows);
  return {b.iota(sizes, Expr::variable(Batch)), b.iota(sizes, Expr::variable(Head)), rows,
          b.iota(sizes, Expr::variable(Column))};
}

/// Touches only the new rows, so it costs next to nothing where the cache is updated in place.
Value overwritten(Expansion &b, Value cache) {
  Exprs sizes = sizesOf(b.operand(Fresh));
  Value rows = b.make<arith::AddIOp>(b.view(b.operand(Starts), sizes, Expr::variable(Batch)),
                                     b.iota(sizes, Expr::variable(Row)));
  return b.scatter(cache, atRows(b, rows), b.operand(Fresh), /*wrap=*/false);
}

/// One pass over the result, which picks each row from the cache, the new rows or zeros.
Value rebuilt(Expansion &b, Value cache) {
  Exprs sizes = sizesOf(cache);
  Expr count = sizesOf(b.operand(Fresh))[Row];
  Value offset = b.make<arith::SubIOp>(b.iota(sizes, Expr::variable(Row)),
                                       b.view(b.operand(Starts), sizes, Expr::variable(Batch)));
  Exprs one = sizes;
  one[Row] = 1;
  Value padded =
      b.concat(Row, {b.operand(Fresh), b.constant(b.getZeroAttr(elementTypeOf(cache)), one)});
  // Read as unsigned, an offset before the new rows is past them too.
  Value row = b.make<arith::MinUIOp>(offset, b.iota(sizes, count));
  return b.select(b.make<arith::CmpIOp>(CmpIPredicate::slt, offset, b.constantLike(offset, 0)),
                  cache, b.gather(padded, atRows(b, row), /*wrap=*/false));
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
  return {b.flag("keep_rest") ? overwritten(b, cache) : rebuilt(b, cache)};
}

} // namespace fusec::composites
