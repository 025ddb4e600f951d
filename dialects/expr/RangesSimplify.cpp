// The rewrites that need to know ranges, or that pay only sometimes.
#include "dialects/expr/ExprDivision.h"
#include "dialects/expr/Ranges.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace fusec {
namespace {

bool isDivision(const Atom &atom) {
  return atom.kind == Atom::Kind::FloorDiv || atom.kind == Atom::Kind::Mod;
}

/// `dividend floordiv divisor`, if that is -1, 0 or 1 throughout. The normal form moves whole
/// multiples out, so a flipped index `n - 1 - d0` arrives here as `-1 - d0`.
std::optional<int64_t> fixedQuotient(const Ranges &ranges, const Expr &dividend,
                                     const Expr &divisor) {
  if (!ranges.provesNonNegative(dividend))
    return ranges.provesWithin(dividend + divisor, divisor) ? std::optional(-1) : std::nullopt;
  if (ranges.provesNonNegative(divisor - 1 - dividend))
    return 0;
  return ranges.provesWithin(dividend - divisor, divisor) ? std::optional(1) : std::nullopt;
}

/// `(g*a + r) floordiv (g*c)` is `a floordiv c` when r lies in [0, g).
Expr simplifyDivision(const Ranges &ranges, const AtomRef &atom) {
  bool isMod = atom->kind == Atom::Kind::Mod;
  const Expr &dividend = atom->lhs;
  const Expr &divisor = atom->rhs;
  if (std::optional<int64_t> quotient = fixedQuotient(ranges, dividend, divisor))
    return isMod ? dividend - divisor * *quotient : *quotient;

  Exprs factors;
  auto consider = [&](const Expr &factor) {
    if (factor != 1 && factor != divisor && !llvm::is_contained(factors, factor) &&
        ranges.provesNonNegative(factor))
      factors.push_back(factor);
  };
  for (const Term &term : dividend.terms())
    consider(commonFactor(fixedPart(term), divisor));
  // A size that is a sum, such as `past + n`, is spread over several terms.
  if (divisor.terms().size() + (divisor.constantTerm() != 0 ? 1 : 0) > 1)
    for (const AtomRef &index : topAtoms(dividend))
      if (Expr stride = isolate(dividend, *index).coefficient;
          Expr(index).hasVariables() && !stride.hasVariables() && exactQuotient(divisor, stride))
        consider(stride);
  for (const Expr &factor : factors) {
    auto [high, low] = divide(dividend, factor);
    std::optional<int64_t> carry = low == 0 ? 0 : fixedQuotient(ranges, low, factor);
    std::optional<Expr> count = exactQuotient(divisor, factor);
    if (!carry || !count)
      continue;
    Expr digit = ranges.simplify(combine(atom->kind, high + *carry, *count));
    return isMod ? factor * (digit - *carry) + low : digit;
  }
  return Expr(atom);
}

Expr simplifyAtom(const Ranges &ranges, const AtomRef &atom) {
  if (atom->kind == Atom::Kind::Variable && ranges.extent(atom->id) == 1)
    return 0;
  if (!atom->isBinary())
    return Expr(atom);
  Expr lhs = ranges.simplify(atom->lhs);
  Expr rhs = ranges.simplify(atom->rhs);
  if (isDivision(*atom)) {
    if (lhs == atom->lhs && rhs == atom->rhs)
      return simplifyDivision(ranges, atom);
    return combine(atom->kind, lhs, rhs).mapAtoms([&](const AtomRef &part) {
      return isDivision(*part) ? simplifyDivision(ranges, part) : Expr(part);
    });
  }
  bool isMin = atom->kind == Atom::Kind::Min;
  if (ranges.provesNonNegative(rhs - lhs))
    return isMin ? lhs : rhs;
  if (ranges.provesNonNegative(lhs - rhs))
    return isMin ? rhs : lhs;
  return combine(atom->kind, lhs, rhs);
}

Expr simplifyAtoms(const Ranges &ranges, const Expr &expr) {
  auto maySimplify = [&](const AtomRef &atom) {
    return atom->isBinary() || (atom->kind == Atom::Kind::Variable && ranges.extent(atom->id) == 1);
  };
  if (llvm::none_of(expr.terms(),
                    [&](const Term &term) { return llvm::any_of(term.factors, maySimplify); }))
    return expr;
  return expr.mapAtoms([&](const AtomRef &atom) { return simplifyAtom(ranges, atom); });
}

/// Joins the digits of one number. With each `x mod s` written as `x - s*(x floordiv s)`,
/// neighbouring digits cancel as polynomials; what is left turns back into mods where that is
/// shorter.
Expr joinDigits(const Ranges &ranges, const Expr &expr) {
  Expr joined = expr.mapAtoms([&](const AtomRef &atom) {
    if (atom->kind != Atom::Kind::Mod)
      return Expr(atom);
    return atom->lhs - atom->rhs * simplifyAtoms(ranges, floorDiv(atom->lhs, atom->rhs));
  });
  for (const AtomRef &atom : topAtoms(joined)) {
    if (atom->kind != Atom::Kind::FloorDiv)
      continue;
    Isolated parts = isolate(joined, *atom);
    Expr base = parts.coefficient == 0 ? 1 : commonFactor(parts.coefficient, atom->rhs);
    std::optional<Expr> weight = exactQuotient(parts.coefficient, base);
    std::optional<Expr> lower = exactQuotient(atom->rhs, base);
    if (base == 1 || !weight || !lower || !ranges.provesNonNegative(base))
      continue;
    Expr number = floorDiv(atom->lhs, *lower);
    Expr candidate = parts.rest + *weight * simplifyAtoms(ranges, number - mod(number, base));
    if (candidate.complexity() < joined.complexity() && !candidate.overflowed())
      joined = candidate;
  }
  return joined;
}

} // namespace

Expr Ranges::simplify(const Expr &expr) const {
  Expr result = simplifyAtoms(*this, expr);
  auto divisions = llvm::count_if(result.terms(), [](const Term &term) {
    return llvm::any_of(term.factors, [](const AtomRef &atom) { return isDivision(*atom); });
  });
  if (divisions == 0 || result.terms().size() < 2)
    return result;
  Expr joined = joinDigits(*this, result);
  return joined.complexity() < result.complexity() && !joined.overflowed() ? joined : result;
}

Exprs Ranges::simplify(llvm::ArrayRef<Expr> exprs) const {
  return llvm::map_to_vector<4>(exprs, [&](const Expr &expr) { return simplify(expr); });
}

} // namespace fusec
