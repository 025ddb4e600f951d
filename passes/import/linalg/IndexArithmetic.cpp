#include "passes/import/linalg/IndexArithmetic.h"

using namespace mlir;

namespace fusec::importing {
namespace {

using Relation = Condition::Relation;

unsigned widthOf(Value value) {
  Type type = elementTypeOf(value);
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

/// Data wraps and expressions do not, so they must stay far from the ends of the type.
bool fits(const Ranges &ranges, const Expr &expr, unsigned width) {
  constexpr unsigned kMaxComplexity = 200;
  if (expr.overflowed() || expr.complexity() > kMaxComplexity)
    return false;
  if (width == 1)
    return ranges.provesWithin(expr, 2);
  if (width < 64)
    return ranges.provesWithin(expr + (int64_t{1} << (width - 1)), int64_t{1} << width);
  auto isSmall = [](const Term &term) {
    return llvm::isInt<32>(term.coefficient) &&
           llvm::count_if(term.factors,
                          [](const AtomRef &atom) { return Expr(atom).hasVariables(); }) <= 1;
  };
  return expr.asConstant() ||
         (llvm::isInt<32>(expr.constantTerm()) && llvm::all_of(expr.terms(), isSmall));
}

Known decide(const Ranges &ranges, const Condition &test) {
  if (ranges.proves(test))
    return {1};
  if (ranges.proves(test.negated()))
    return {0};
  if (!fits(ranges, test.lhs - test.rhs, 64))
    return {};
  if (test.margin().hasVariables())
    return {std::nullopt, test};
  return {ranges.simplify(min(max(test.margin() + 1, 0), 1)), test};
}

Known compare(const Ranges &ranges, arith::CmpIPredicate predicate, const Expr &a, const Expr &b) {
  using enum arith::CmpIPredicate;
  if (predicate >= ult && !(ranges.provesNonNegative(a) && ranges.provesNonNegative(b)))
    return {};
  switch (predicate) {
  case eq:
    return decide(ranges, {a, Relation::Equal, b});
  case ne:
    return decide(ranges, {a, Relation::NotEqual, b});
  case slt:
  case ult:
    return decide(ranges, {a, Relation::Less, b});
  case sle:
  case ule:
    return decide(ranges, {a, Relation::LessOrEqual, b});
  case sgt:
  case ugt:
    return decide(ranges, {b, Relation::Less, a});
  default:
    return decide(ranges, {b, Relation::LessOrEqual, a});
  }
}

Known followLogic(StringRef name, Known a, Known b) {
  if (a.expr && a.expr->asConstant())
    std::swap(a, b);
  bool isAnd = name == "andi";
  if (name != "xori" && b.expr == Expr(isAnd ? 0 : 1))
    return b;
  if (b.expr == Expr(isAnd ? 1 : 0))
    return a;
  if (name == "xori" && b.expr == Expr(1))
    return {a.expr ? std::optional(1 - *a.expr) : std::nullopt,
            a.test ? std::optional(a.test->negated()) : std::nullopt};
  if (!a.expr || !b.expr || name == "xori")
    return {};
  return {isAnd ? min(*a.expr, *b.expr) : max(*a.expr, *b.expr)};
}

std::optional<Expr> followBinary(Importer &importer, const Ranges &ranges, StringRef name,
                                 const Expr &a, const Expr &b) {
  // A negative size that is read as unsigned could only make a tensor that no memory holds.
  auto isNatural = [&](const Expr &expr) {
    return ranges.provesNonNegative(expr) ||
           (!expr.asConstant() &&
            importer.tryRequire({0, Relation::LessOrEqual, expr},
                                "the size " + expr.str() + " is negative; pass a larger input"));
  };
  if (name.ends_with("ui") && !(isNatural(a) && isNatural(b)))
    return std::nullopt;
  if (name == "addi" || name == "subi")
    return name == "addi" ? a + b : a - b;
  if (name == "muli")
    return a * b;
  if (name == "minsi" || name == "minui")
    return min(a, b);
  if (name == "maxsi" || name == "maxui")
    return max(a, b);
  if (int64_t count = b.asConstant().value_or(-1); count >= 0 && count < 8) {
    if (name == "shli")
      return a * (int64_t{1} << count);
    if (name == "shrsi" || name == "shrui")
      return floorDiv(a, int64_t{1} << count);
  }
  if (b == 0 || b.hasVariables() || !ranges.provesNonNegative(b))
    return std::nullopt;
  if (name == "floordivsi" || name == "divui")
    return floorDiv(a, b);
  if (name == "ceildivsi" || name == "ceildivui")
    return ceilDiv(a, b);
  if (name == "remui" || (name == "remsi" && ranges.provesNonNegative(a)))
    return mod(a, b);
  if (name != "divsi" && name != "remsi")
    return std::nullopt;
  Expr truncated = exactQuotient(a, b).value_or(floorDiv(ranges.simplify(max(a, 0)), b) -
                                                floorDiv(ranges.simplify(max(-a, 0)), b));
  return name == "divsi" ? truncated : a - truncated * b;
}

Known followOp(Importer &b, const Ranges &ranges, Operation *op, StringRef name,
               ArrayRef<Known> operands) {
  bool takesBits = widthOf(op->getOperands().back()) == 1;
  if (takesBits && (name == "andi" || name == "ori" || name == "xori"))
    return followLogic(name, operands[0], operands[1]);
  if (name == "select" && operands[1].expr && operands[2].expr)
    return {choose(ranges, operands[0], *operands[1].expr, *operands[2].expr)};
  if (llvm::any_of(operands, [](const Known &operand) { return !operand.expr; }))
    return {};
  const Expr &a = *operands[0].expr;
  if (name == "extui" || name == "index_castui")
    return {ranges.provesNonNegative(a) ? std::optional(a) : std::nullopt};
  // The other ops would read a set bit as -1.
  if (takesBits)
    return {};
  if (name == "extsi" || name == "trunci" || name == "index_cast")
    return {a};
  if (name == "absi")
    return {max(a, -a)};
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return compare(ranges, comparison.getPredicate(), a, *operands[1].expr);
  return {operands.size() == 2 ? followBinary(b, ranges, name, a, *operands[1].expr)
                               : std::nullopt};
}

} // namespace

Known follow(Importer &b, const Ranges &ranges, Operation *op, OperationName name,
             ArrayRef<Known> operands) {
  if (op->getNumResults() != 1 || !elementTypeOf(op->getResult(0)).isIntOrIndex())
    return {};
  Known known = followOp(b, ranges, op, name.stripDialect(), operands);
  if (!known.expr || known.expr->overflowed())
    return {std::nullopt, known.test};
  known.expr = ranges.simplify(*known.expr);
  return known.test || fits(ranges, *known.expr, widthOf(op->getResult(0))) ? known : Known();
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
