// ONNX ops that depend on the order along an axis: running totals, and the largest elements.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;
using arith::CmpIPredicate;

namespace fusec::onnx {
namespace {

template <Combiner Combine>
void cumulative(NodeImporter &n) {
  Operand x = n.input(0, Numbers);
  n.scalarInput(1, n.input(1));
  int64_t axis = n.axisIn(n.integersInput(1).front(), x.rank());
  Expr length = x.size(axis);
  auto turned = [&](Value value) {
    return n.flag("reverse") ? n.slice(value, axis, length - 1, length, -1) : value;
  };
  Value terms = turned(x);
  if (n.flag("exclusive")) {
    Exprs sizes = x.sizes();
    sizes[axis] = 1;
    Value first = n.constant(identityOf(Combine, elementTypeOf(x)), sizes);
    terms = n.slice(n.concat(axis, {first, terms}), axis, 0, length);
  }
  n.output(x.with(turned(n.scan(Combine, terms, axis))));
}

/// Finds the k largest of each row without a sort, in a graph whose size does not depend on k. Rows
/// run along the last axis, and hold unsigned keys.
class Selection {
public:
  Selection(NodeImporter &n, ArrayRef<Expr> rows, Expr k)
      : n(n), rows(rows), last(std::ssize(rows)), k(std::move(k)) {}

  /// Their indices, with the largest first, and of equal keys the lower index.
  Value run(Value keys) {
    // Up to here, comparing all pairs is as fast as narrowing down first.
    constexpr int64_t kShortRow = 128;
    Expr length = sizesOf(keys).back();
    if (k == 1)
      return n.unsqueeze(indexOfExtreme(n, "argmax", {keys, DType::U64}, last, false), last);
    Value indices = n.iota(sizesOf(keys), Expr::variable(last));
    if (length != k && n.sizes().known(atMost(length, kShortRow)) != true) {
      indices = place(indices, slotsOfLargest(keys));
      keys = n.gather(keys, inOwnRow(indices), /*wrap=*/false);
    }
    return place(indices, ranks(keys));
  }

  /// Completes indices along the last axis into indices for every axis.
  SmallVector<Value> inOwnRow(Value indices) {
    SmallVector<Value> perAxis;
    for (const Expr &index : identityIndex(last))
      perAxis.push_back(n.iota(sizesOf(indices), index));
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
    return n.view(value, sizes, identityIndex(sizesOf(value).size()));
  }
  /// Repeats each row of `keys` along the last axis but one.
  Value rowsAcross(Value keys, ArrayRef<Expr> sizes) {
    Exprs map = identityIndex(last);
    map.push_back(Expr::variable(last + 1));
    return n.view(keys, sizes, map);
  }
  Value compare(CmpIPredicate predicate, Value a, Value b) {
    return n.make<arith::CmpIOp>(predicate, a, b);
  }
  Value ones(Value flags) { return n.convert(flags, n.getI32Type()); }
  Value countAlongLast(Value flags) {
    return n.reduce(Combiner::Sum, ones(flags), std::ssize(sizesOf(flags)) - 1);
  }
  Value number(ArrayRef<Expr> sizes, const Expr &expr, Type type) {
    return n.convert(n.iota(sizes, expr), type);
  }

  /// The first k slots of each row, after each index has gone to its slot.
  Value place(Value indices, Value slots) {
    Value limited =
        n.make<arith::MinSIOp>(n.convert(slots, n.getI64Type()), n.iota(sizesOf(slots), k));
    Value empty = n.constant(n.getI64IntegerAttr(0), rowsOf(k + 1));
    return n.slice(n.scatter(empty, inOwnRow(limited), indices, /*wrap=*/false), last, 0, k);
  }

  /// For each key, how many come before it in sorted order.
  Value ranks(Value keys) {
    Expr length = sizesOf(keys).back();
    Exprs pairs = rowsOf({length, length});
    Value own = extend(keys, pairs);
    Value other = rowsAcross(keys, pairs);
    Value distance = number(pairs, Expr::variable(last) - Expr::variable(last + 1), n.getI32Type());
    Value isEarlier = compare(CmpIPredicate::sgt, distance, n.constantLike(distance, 0));
    Value winsTie = n.make<arith::AndIOp>(compare(CmpIPredicate::eq, other, own), isEarlier);
    return countAlongLast(n.make<arith::OrIOp>(compare(CmpIPredicate::ugt, other, own), winsTie));
  }

  /// The k-th largest key of each row, digit by digit: the greatest that k keys reach.
  Value threshold(Value keys) {
    constexpr int64_t kDigitBits = 4;
    Type type = elementTypeOf(keys);
    Exprs digits = rowsOf(Expr(1 << kDigitBits));
    Exprs trials = rowsOf({digits.back(), sizesOf(keys).back()});
    Value found = n.constant(n.getZeroAttr(type), rows);
    for (int64_t shift = type.getIntOrFloatBitWidth() - kDigitBits; shift >= 0;
         shift -= kDigitBits) {
      Value digit = number(digits, Expr::variable(last), type);
      Value shifted =
          n.make<arith::ShLIOp>(digit, n.constantLike(digit, static_cast<double>(shift)));
      Value tried = n.make<arith::OrIOp>(extend(found, digits), shifted);
      Value reached = countAlongLast(
          compare(CmpIPredicate::uge, rowsAcross(keys, trials), extend(tried, trials)));
      Value isEnough = compare(CmpIPredicate::sge, reached, number(digits, k, n.getI32Type()));
      found = n.reduce(Combiner::UnsignedMax,
                       n.make<arith::SelectOp>(isEnough, tried, n.constantLike(tried, 0)), last);
    }
    return found;
  }

  /// Slots below k for the k largest. Equal keys keep their order.
  Value slotsOfLargest(Value keys) {
    Exprs sizes = sizesOf(keys);
    Value least = extend(threshold(keys), sizes);
    Value isAbove = compare(CmpIPredicate::ugt, keys, least);
    Value isTied = compare(CmpIPredicate::eq, keys, least);
    Value amongAbove = n.scan(Combiner::Sum, ones(isAbove), last);
    Value amongTied = n.make<arith::AddIOp>(n.scan(Combiner::Sum, ones(isTied), last),
                                            extend(countAlongLast(isAbove), sizes));
    Value ordinal = n.make<arith::SelectOp>(
        isAbove, amongAbove,
        n.make<arith::SelectOp>(isTied, amongTied, number(sizes, k + 1, n.getI32Type())));
    return n.make<arith::SubIOp>(ordinal, n.constantLike(ordinal, 1));
  }

  NodeImporter &n;
  Exprs rows;
  int64_t last;
  Expr k;
};

/// Unsigned integers in the same order as `x`. NaN is the greatest, and the two zeros are equal.
Value sortKeys(NodeImporter &n, const Operand &x) {
  if (isUnsigned(x.type))
    return x;
  Value wide = n.widen(x);
  unsigned width = elementTypeOf(wide).getIntOrFloatBitWidth();
  Type type = n.getIntegerType(width);
  Value sign = n.constant(n.getIntegerAttr(type, APInt::getSignMask(width)), x.sizes());
  if (!isFloat(x.type))
    return n.make<arith::XOrIOp>(wide, sign);
  Value magnitude = n.make<arith::BitcastOp>(sign.getType(), n.make<math::AbsFOp>(wide));
  Value isNegative =
      n.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, wide, n.constantLike(wide, 0));
  Value key = n.make<arith::SelectOp>(isNegative, n.make<arith::SubIOp>(sign, magnitude),
                                      n.make<arith::AddIOp>(sign, magnitude));
  Value isNan = n.make<arith::CmpFOp>(arith::CmpFPredicate::UNO, wide, wide);
  return n.make<arith::SelectOp>(isNan, n.constantLike(key, -1), key);
}

void topK(NodeImporter &n) {
  Operand x = n.input(0, Numbers);
  int64_t axis = n.axisIn(n.integer("axis", -1), x.rank());
  Exprs counts = n.opset() < 10 ? Exprs{n.requiredAttribute<int64_t>("k")} : n.sizesInput(1);
  std::string problem =
      fmt::format("cannot take {} of {} elements", toString(counts), x.size(axis).str());
  if (counts.size() != 1)
    invalid("{}", problem);
  n.sizes().demand(atMost(0, counts.front()), problem);
  n.sizes().demand(atMost(counts.front(), x.size(axis)), problem);
  if (!n.sizes().decide(less(x.size(axis), llvm::maxIntN(32)), true))
    fail("an axis of 2^31 elements is not supported; split it");
  // Sorted results serve either way.
  n.ignoreAttribute("sorted");

  Integers order = axesBetween(0, x.rank());
  std::swap(order[axis], order.back());
  x = x.with(n.transpose(x, order));
  Value keys = sortKeys(n, x);
  if (!n.flag("largest", true))
    keys = n.make<arith::XOrIOp>(keys, n.constantLike(keys, -1));
  Selection selection(n, ArrayRef<Expr>(x.sizes()).drop_back(), counts.front());
  Value indices = selection.run(keys);
  n.output(x.with(n.transpose(n.gather(x, selection.inOwnRow(indices), /*wrap=*/false), order)));
  n.output(Operand{n.transpose(indices, order), DType::I64});
}

constexpr OpImporter kOps[] = {{"CumProd", cumulative<Combiner::Product>},
                               {"CumSum", cumulative<Combiner::Sum>},
                               {"TopK", topK}};

} // namespace

ArrayRef<OpImporter> orderOps() { return kOps; }

} // namespace fusec::onnx
