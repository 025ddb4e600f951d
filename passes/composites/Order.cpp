// Formulas that depend on the order of the elements along an axis.
#include "passes/composites/Expansion.h"
#include "runtime/support/Error.h"

using namespace mlir;
using arith::CmpIPredicate;

namespace fusec::composites {
namespace {

/// Finds the k largest of each row without a sort, in a graph whose size does not depend on k. Rows
/// run along the last axis, and hold unsigned keys.
class Selection {
public:
  Selection(Expansion &b, ArrayRef<Expr> rows, Expr k)
      : b(b), rows(rows), last(std::ssize(rows)), k(std::move(k)) {}

  /// Their indices, with the largest first, and of equal keys the lower index.
  Value run(Value keys, bool areRowsShort) {
    Expr length = sizesOf(keys).back();
    if (k == 1) {
      Values first = b.call("argmax", keys, tensorType(rows, b.getI64Type()),
                            {{"axis", b.getI64IntegerAttr(last)}, {"unsigned", b.getUnitAttr()}});
      return extend(first.front(), rowsOf(k));
    }
    Value indices = b.iota(sizesOf(keys), Expr::variable(last));
    areRowsShort |=
        rangesAround(b.getInsertionBlock()->getParentOp()).provesNonNegative(kShortRow - length);
    if (length != k && !areRowsShort) {
      indices = place(indices, slotsOfLargest(keys));
      keys = b.gather(keys, inOwnRow(indices), /*wrap=*/false);
    }
    return place(indices, ranks(keys));
  }

  /// Completes indices along the last axis into indices for every axis.
  SmallVector<Value> inOwnRow(Value indices) {
    SmallVector<Value> perAxis;
    for (const Expr &index : identityIndex(last))
      perAxis.push_back(b.iota(sizesOf(indices), index));
    perAxis.push_back(indices);
    return perAxis;
  }

private:
  Exprs rowsOf(ArrayRef<Expr> inner) const {
    Exprs sizes = rows;
    llvm::append_range(sizes, inner);
    return sizes;
  }
  /// Repeats `value`, whose axes are the first ones of `sizes`.
  Value extend(Value value, ArrayRef<Expr> sizes) {
    return b.view(value, sizes, identityIndex(sizesOf(value).size()));
  }
  /// Repeats each row of `keys` along the last axis but one.
  Value rowsAcross(Value keys, ArrayRef<Expr> sizes) {
    Exprs map = identityIndex(last);
    map.push_back(Expr::variable(last + 1));
    return b.view(keys, sizes, map);
  }
  Value compare(CmpIPredicate predicate, Value lhs, Value rhs) {
    return b.make<arith::CmpIOp>(predicate, lhs, rhs);
  }
  Value ones(Value flags) { return b.convert(flags, b.getI32Type()); }
  Value countAlongLast(Value flags) {
    return b.reduce(Combiner::Sum, ones(flags), std::ssize(sizesOf(flags)) - 1);
  }
  Value number(ArrayRef<Expr> sizes, const Expr &expr, Type type) {
    return b.convert(b.iota(sizes, expr), type);
  }

  /// The first k slots of each row, after each index has gone to its slot.
  Value place(Value indices, Value slots) {
    Value limited =
        b.make<arith::MinSIOp>(b.convert(slots, b.getI64Type()), b.iota(sizesOf(slots), k));
    Value empty = b.constant(b.getI64IntegerAttr(0), rowsOf(k + 1));
    return b.slice(b.scatter(empty, inOwnRow(limited), indices, /*wrap=*/false), last, 0, k);
  }

  /// For each key, how many come before it in sorted order.
  Value ranks(Value keys) {
    Expr length = sizesOf(keys).back();
    Exprs pairs = rowsOf({length, length});
    Value own = extend(keys, pairs);
    Value other = rowsAcross(keys, pairs);
    Value distance = number(pairs, Expr::variable(last) - Expr::variable(last + 1), b.getI32Type());
    Value isEarlier = compare(CmpIPredicate::sgt, distance, b.constantLike(distance, 0));
    Value winsTie = b.make<arith::AndIOp>(compare(CmpIPredicate::eq, other, own), isEarlier);
    return countAlongLast(b.make<arith::OrIOp>(compare(CmpIPredicate::ugt, other, own), winsTie));
  }

  /// The k-th largest key of each row, digit by digit: the greatest that k keys reach.
  Value threshold(Value keys) {
    constexpr int64_t kDigitBits = 4;
    Type type = elementTypeOf(keys);
    Exprs digits = rowsOf(Expr(1 << kDigitBits));
    Exprs trials = rowsOf({digits.back(), sizesOf(keys).back()});
    Value found = b.constant(b.getZeroAttr(type), rows);
    for (int64_t shift = type.getIntOrFloatBitWidth() - kDigitBits; shift >= 0;
         shift -= kDigitBits) {
      Value digit = number(digits, Expr::variable(last), type);
      Value shifted =
          b.make<arith::ShLIOp>(digit, b.constantLike(digit, static_cast<double>(shift)));
      Value tried = b.make<arith::OrIOp>(extend(found, digits), shifted);
      Value reached = countAlongLast(
          compare(CmpIPredicate::uge, rowsAcross(keys, trials), extend(tried, trials)));
      Value isEnough = compare(CmpIPredicate::sge, reached, number(digits, k, b.getI32Type()));
      found = b.reduce(Combiner::UnsignedMax,
                       b.make<arith::SelectOp>(isEnough, tried, b.constantLike(tried, 0)), last);
    }
    return found;
  }

  /// Slots below k for the k largest. Equal keys keep their order.
  Value slotsOfLargest(Value keys) {
    Exprs sizes = sizesOf(keys);
    Value least = extend(threshold(keys), sizes);
    Value isAbove = compare(CmpIPredicate::ugt, keys, least);
    Value isTied = compare(CmpIPredicate::eq, keys, least);
    Value amongAbove = b.scan(Combiner::Sum, ones(isAbove), last);
    Value amongTied = b.make<arith::AddIOp>(b.scan(Combiner::Sum, ones(isTied), last),
                                            extend(countAlongLast(isAbove), sizes));
    Value ordinal = b.make<arith::SelectOp>(
        isAbove, amongAbove,
        b.make<arith::SelectOp>(isTied, amongTied, number(sizes, k + 1, b.getI32Type())));
    return b.make<arith::SubIOp>(ordinal, b.constantLike(ordinal, 1));
  }

  Expansion &b;
  Exprs rows;
  int64_t last;
  Expr k;
};

/// Unsigned integers in the same order as `x`. NaN is the greatest, and the two zeros are equal.
Value sortKeys(Expansion &b, Value x) {
  bool isFloat = isa<FloatType>(elementTypeOf(x));
  if (elementTypeOf(x).isInteger(1))
    return b.convert(x, b.getI8Type());
  if (!isFloat && b.flag("unsigned"))
    return x;
  Value wide = b.widen(x);
  unsigned width = elementTypeOf(wide).getIntOrFloatBitWidth();
  Type type = b.getIntegerType(width);
  Value sign = b.constant(b.getIntegerAttr(type, APInt::getSignMask(width)), sizesOf(x));
  if (!isFloat)
    return b.make<arith::XOrIOp>(wide, sign);
  Value magnitude = b.make<arith::BitcastOp>(sign.getType(), b.make<math::AbsFOp>(wide));
  Value isNegative =
      b.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, wide, b.constantLike(wide, 0));
  Value key = b.make<arith::SelectOp>(isNegative, b.make<arith::SubIOp>(sign, magnitude),
                                      b.make<arith::AddIOp>(sign, magnitude));
  Value isNan = b.make<arith::CmpFOp>(arith::CmpFPredicate::UNO, wide, wide);
  return b.make<arith::SelectOp>(isNan, b.constantLike(key, -1), key);
}

Values topK(Expansion &b) {
  using enum Condition::Relation;
  int64_t axis = b.axis();
  Exprs sizes = sizesOf(b.operand(0));
  std::optional<Expr> k = b.size("k");
  if (!k)
    fail("needs the option 'k', as in {{k = 5}}");
  for (const Condition &bound : {Condition{0, LessOrEqual, *k}, {*k, LessOrEqual, sizes[axis]}})
    b.demand(bound, "\"top_k\"", "needs a k from 0 to the size of its axis");
  // Ranks are counted in i32.
  b.demand({sizes[axis], Less, llvm::maxIntN(32)}, "\"top_k\"",
           "needs an axis of fewer than 2^31 - 1 elements");

  auto order = llvm::to_vector(llvm::seq<int64_t>(std::ssize(sizes)));
  std::swap(order[axis], order.back());
  Value x = b.transpose(b.operand(0), order);
  Value keys = sortKeys(b, x);
  if (b.flag("smallest"))
    keys = b.make<arith::XOrIOp>(keys, b.constantLike(keys, -1));
  Selection selection(b, ArrayRef<Expr>(sizesOf(x)).drop_back(), *k);
  Value indices = selection.run(keys, b.flag("short_rows"));
  Value values = b.gather(x, selection.inOwnRow(indices), /*wrap=*/false);
  return {b.transpose(values, order), b.transpose(indices, order)};
}

constexpr Composite kComposites[] = {{"top_k", 1, 1, topK}};

} // namespace

ArrayRef<Composite> orderComposites() { return kComposites; }

} // namespace fusec::composites
