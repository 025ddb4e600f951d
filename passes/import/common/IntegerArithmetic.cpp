// Integer ops on sizes and loop indices. SizeArithmetic.cpp has the floats.
#include "passes/import/common/SizeArithmetic.h"

using namespace mlir;

namespace fusec::importing {
namespace {

using Relation = Condition::Relation;

/// A shift by less fits every integer type but `i1`.
constexpr int64_t kShiftLimit = 8;

Condition conditionOf(arith::CmpIPredicate predicate, const Expr &a, const Expr &b) {
  using enum arith::CmpIPredicate;
  switch (predicate) {
  case eq:
    return {a, Relation::Equal, b};
  case ne:
    return {a, Relation::NotEqual, b};
  case slt:
  case ult:
    return {a, Relation::Less, b};
  case sle:
  case ule:
    return {a, Relation::LessOrEqual, b};
  case sgt:
  case ugt:
    return {b, Relation::Less, a};
  case sge:
  case uge:
    return {b, Relation::LessOrEqual, a};
  }
  llvm_unreachable("unknown predicate");
}

/// Gives the result as if integers had no limit.
class IntegerOp {
public:
  IntegerOp(Operation *op, OperationName name, SizePolicy &policy)
      : op(op), name(name), policy(policy) {}

  Known evaluate(ArrayRef<Known> operands) {
    bool takesBits = elementTypeOf(op->getOperands().back()).isInteger(1);
    if (takesBits && is<arith::AndIOp, arith::OrIOp, arith::XOrIOp>())
      return logic(operands[0], operands[1]);
    if (const Ranges *ranges = policy.rangesForOpenCases();
        ranges && is<arith::SelectOp>() && operands[1].expr && operands[2].expr)
      return {choose(*ranges, operands[0], *operands[1].expr, *operands[2].expr)};
    if (llvm::any_of(operands, [](const Known &operand) { return !operand.expr; }))
      return {};
    const Expr &a = *operands[0].expr;
    if (is<arith::ExtUIOp, arith::IndexCastUIOp>())
      return policy.isNonNegative(a) ? Known{a} : Known();
    auto comparison = dyn_cast<arith::CmpIOp>(op);
    // The other ops would read a set bit as -1.
    if (takesBits && !(comparison && comparison.getPredicate() <= arith::CmpIPredicate::ne))
      return {};
    if (comparison)
      return compare(comparison.getPredicate(), a, *operands[1].expr);
    if (is<arith::ExtSIOp, arith::TruncIOp, arith::IndexCastOp>())
      return {a};
    if (is<math::AbsIOp>())
      return {max(a, -a)};
    return {operands.size() == 2 ? binary(a, *operands[1].expr) : std::nullopt};
  }

private:
  template <typename... Ops>
  bool is() const {
    return ((name.getStringRef() == Ops::getOperationName()) || ...);
  }

  Known compare(arith::CmpIPredicate predicate, const Expr &a, const Expr &b) {
    if (predicate >= arith::CmpIPredicate::ult &&
        !(policy.isNonNegative(a) && policy.isNonNegative(b)))
      return {};
    Condition test = conditionOf(predicate, a, b);
    if (std::optional<bool> answer = policy.decide(test))
      return {Expr(*answer)};
    if (!policy.rangesForOpenCases() || !policy.fitsInteger(test.lhs - test.rhs, 64))
      return {};
    if (test.margin().hasVariables())
      return {std::nullopt, test};
    return {policy.simplify(min(max(test.margin() + 1, 0), 1)), test};
  }

  Known logic(Known a, Known b) const {
    if (a.expr && a.expr->asConstant())
      std::swap(a, b);
    bool isAnd = is<arith::AndIOp>();
    bool isXor = is<arith::XOrIOp>();
    if (!isXor && b.expr == Expr(isAnd ? 0 : 1))
      return b;
    if (b.expr == Expr(isAnd ? 1 : 0))
      return a;
    if (isXor && b.expr == Expr(1))
      return {a.expr ? std::optional(1 - *a.expr) : std::nullopt,
              a.test ? std::optional(a.test->negated()) : std::nullopt};
    if (!a.expr || !b.expr || isXor)
      return {};
    return {isAnd ? min(*a.expr, *b.expr) : max(*a.expr, *b.expr)};
  }

  std::optional<Expr> binary(const Expr &a, const Expr &b) {
    if (is<arith::MinUIOp, arith::MaxUIOp, arith::ShRUIOp, arith::DivUIOp, arith::CeilDivUIOp,
           arith::RemUIOp>() &&
        !(policy.isUnsignedOperand(a) && policy.isUnsignedOperand(b)))
      return std::nullopt;
    if (is<arith::AddIOp>())
      return a + b;
    if (is<arith::SubIOp>())
      return a - b;
    if (is<arith::MulIOp>())
      return a * b;
    if (is<arith::MinSIOp, arith::MinUIOp>())
      return min(a, b);
    if (is<arith::MaxSIOp, arith::MaxUIOp>())
      return max(a, b);
    if (is<arith::AndIOp, arith::OrIOp, arith::XOrIOp>())
      return bitwise(a.asConstant(), b.asConstant());
    if (is<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>())
      return shift(a, b.asConstant().value_or(-1));
    return divide(a, b);
  }

  std::optional<Expr> bitwise(std::optional<int64_t> a, std::optional<int64_t> b) const {
    if (!a || !b)
      return std::nullopt;
    if (is<arith::AndIOp>())
      return *a & *b;
    return is<arith::OrIOp>() ? *a | *b : *a ^ *b;
  }

  std::optional<Expr> shift(const Expr &a, int64_t count) const {
    if (count < 0 || count >= kShiftLimit)
      return std::nullopt;
    int64_t factor = int64_t{1} << count;
    return is<arith::ShLIOp>() ? a * factor : floorDiv(a, factor);
  }

  std::optional<Expr> divide(const Expr &a, const Expr &b) {
    if (is<arith::DivSIOp>())
      return truncatedQuotient(a, b, policy);
    if (is<arith::RemSIOp>()) {
      std::optional<Expr> times = truncatedQuotient(a, b, policy);
      if (!times)
        return std::nullopt;
      return *times == floorDiv(a, b) ? mod(a, b) : a - *times * b;
    }
    bool roundsDown = is<arith::FloorDivSIOp, arith::DivUIOp>();
    bool roundsUp = is<arith::CeilDivSIOp, arith::CeilDivUIOp>();
    if (!(roundsDown || roundsUp || is<arith::RemUIOp>()) || !policy.isDivisor(b))
      return std::nullopt;
    if (roundsDown)
      return floorDiv(a, b);
    return roundsUp ? ceilDiv(a, b) : mod(a, b);
  }

  Operation *op;
  OperationName name;
  SizePolicy &policy;
};

} // namespace

Known evaluateOnIntegers(Operation *op, OperationName name, ArrayRef<Known> operands,
                         SizePolicy &policy) {
  if (op->getNumResults() != 1 || !elementTypeOf(op->getResult(0)).isIntOrIndex())
    return {};
  Known known = IntegerOp(op, name, policy).evaluate(operands);
  if (!known.expr || known.expr->overflowed())
    return {std::nullopt, known.test};
  if (known.test)
    return {policy.simplify(*known.expr), known.test};
  return {toInteger(*known.expr, elementTypeOf(op->getResult(0)), policy)};
}

std::optional<Expr> toInteger(const Expr &exact, Type type, SizePolicy &policy) {
  unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  Expr value = policy.simplify(exact);
  std::optional<int64_t> constant = value.asConstant();
  if (constant && width <= 64)
    return width == 1 ? *constant & 1 : llvm::SignExtend64(*constant, width);
  return constant || policy.fitsInteger(value, width) ? std::optional(value) : std::nullopt;
}

std::optional<Expr> truncatedQuotient(const Expr &a, const Expr &b, SizePolicy &policy) {
  if (!policy.isDivisor(b))
    return std::nullopt;
  if (std::optional<Expr> exact = exactQuotient(a, b))
    return exact;
  if (policy.rangesForOpenCases())
    return floorDiv(policy.simplify(max(a, 0)), b) - floorDiv(policy.simplify(max(-a, 0)), b);
  std::optional<bool> isNonNegative = policy.decide({0, Relation::LessOrEqual, a});
  if (!isNonNegative)
    return std::nullopt;
  return *isNonNegative ? floorDiv(a, b) : ceilDiv(a, b);
}

std::optional<Expr> choose(const Ranges &ranges, const Known &condition, const Expr &yes,
                           const Expr &no) {
  if (yes == no)
    return yes;
  if (const std::optional<Condition> &test = condition.test) {
    Expr gap = test->rhs - test->lhs;
    bool differByGap = no - yes == gap || yes - no == gap;
    bool isOrder = test->relation == Relation::Less || test->relation == Relation::LessOrEqual;
    if (isOrder && differByGap)
      return no - yes == gap ? min(yes, no) : max(yes, no);
    // In `n == 1 ? 0 : i`, the usual broadcast, a loop up to n has no other index than 0.
    Expr difference = (yes - no).substitute([&](const Atom &atom) -> std::optional<Expr> {
      if (atom.kind != Atom::Kind::Variable)
        return std::nullopt;
      Expr last = ranges.extent(atom.id) - 1;
      return last == gap || last == -gap ? std::optional<Expr>(0) : std::nullopt;
    });
    if (!isOrder && (differByGap || difference == 0))
      return test->relation == Relation::Equal ? no : yes;
  }
  if (!condition.expr)
    return std::nullopt;
  return ranges.simplify(no + *condition.expr * (yes - no));
}

} // namespace fusec::importing
