// Arithmetic on amounts. ReadSizes.cpp takes them from tensors, and makes sizes of them.
#include "compiler/frontends/onnx/Amounts.h"

using namespace mlir;

namespace fusec::onnx {

template <typename Op>
Amount Amount::withData(const Amount &other) const {
  NodeImporter &n = importer ? *importer : *other.importer;
  Value lhs = scalar(n);
  return {n, n.make<Op>(lhs, other.scalar(n))};
}

// Ops that change nothing are left out, so that a value is recognised when it is read again.
Amount Amount::operator+(const Amount &other) const {
  if (known() && other.known())
    return expr + other.expr;
  if (is(0) || other.is(0))
    return is(0) ? other : *this;
  return withData<arith::AddIOp>(other);
}

Amount Amount::operator-(const Amount &other) const {
  if (known() && other.known())
    return expr - other.expr;
  return other.is(0) ? *this : withData<arith::SubIOp>(other);
}

Amount Amount::operator*(const Amount &other) const {
  if (known() && other.known())
    return expr * other.expr;
  if (is(1) || other.is(1))
    return is(1) ? other : *this;
  return withData<arith::MulIOp>(other);
}

Amount least(NodeImporter &n, const Amount &a, const Amount &b, bool usuallyFirst) {
  if (!a.known() || !b.known())
    return {n, n.make<arith::MinSIOp>(a.scalar(n), b.scalar(n))};
  if (auto isFirst = n.sizes().tryDecide(atMost(*a.known(), *b.known()), usuallyFirst))
    return *isFirst ? a : b;
  return min(*a.known(), *b.known());
}

Amount greatest(NodeImporter &n, const Amount &a, const Amount &b, bool usuallyFirst) {
  if (!a.known() || !b.known())
    return {n, n.make<arith::MaxSIOp>(a.scalar(n), b.scalar(n))};
  if (auto isFirst = n.sizes().tryDecide(atMost(*b.known(), *a.known()), usuallyFirst))
    return *isFirst ? a : b;
  return max(*a.known(), *b.known());
}

Amount ifLess(NodeImporter &n, const Amount &a, const Amount &b, const Amount &yes,
              const Amount &no) {
  if (a.known() && b.known()) {
    if (std::optional<bool> isLess = n.sizes().tryDecide(less(*a.known(), *b.known())))
      return *isLess ? yes : no;
    if (yes.known() && no.known())
      return no + (yes - no) * min(max(*b.known() - *a.known(), 0), 1);
  }
  Value isLess = n.make<arith::CmpIOp>(arith::CmpIPredicate::slt, a.scalar(n), b.scalar(n));
  return {n, n.make<arith::SelectOp>(isLess, yes.scalar(n), no.scalar(n))};
}

Amount ceilQuotient(NodeImporter &n, const Amount &dividend, const Amount &divisor) {
  Amount positive = greatest(n, divisor, 1);
  if (dividend.known() && positive.known())
    return n.sizes().simplify(ceilDiv(*dividend.known(), *positive.known()));
  if (positive.is(1))
    return dividend;
  return {n, n.make<arith::CeilDivSIOp>(dividend.scalar(n), positive.scalar(n))};
}

Amount countSteps(NodeImporter &n, const Amount &start, const Amount &end, const Amount &step) {
  Amount stride = ifLess(n, step, 0, -step, step);
  demandPositive(n, stride, "its step is 0");
  return ceilQuotient(n, greatest(n, ifLess(n, step, 0, start - end, end - start), 0), stride);
}

} // namespace fusec::onnx
