#include "dialects/expr/ExprDivision.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace fusec {
namespace {

bool atomLess(const AtomRef &a, const AtomRef &b) { return compare(*a, *b) < 0; }

/// The constant of a polynomial is a term without factors.
Term leadingTerm(const Expr &expr) {
  return expr.terms().empty() ? Term{expr.constantTerm(), {}} : expr.terms().front();
}

std::optional<Term> divideTerm(const Term &term, const Term &by) {
  bool wraps = by.coefficient == -1 && term.coefficient == std::numeric_limits<int64_t>::min();
  if (wraps || term.coefficient % by.coefficient != 0 ||
      !std::ranges::includes(term.factors, by.factors, atomLess))
    return std::nullopt;
  Term quotient{term.coefficient / by.coefficient, {}};
  std::ranges::set_difference(term.factors, by.factors, std::back_inserter(quotient.factors),
                              atomLess);
  return quotient;
}

int64_t greatestCommonDivisor(int64_t a, int64_t b) {
  uint64_t result = std::gcd(llvm::AbsoluteValue(a), llvm::AbsoluteValue(b));
  return result > std::numeric_limits<int64_t>::max() ? 1 : static_cast<int64_t>(result);
}

int64_t coefficientDivisor(const Expr &expr, int64_t start) {
  for (const Term &term : expr.terms())
    start = greatestCommonDivisor(start, term.coefficient);
  return start;
}

Expr makeAtom(Atom::Kind kind, const Expr &lhs, const Expr &rhs) {
  return Expr(std::make_shared<const Atom>(Atom{.kind = kind, .lhs = lhs, .rhs = rhs}));
}

/// `remainder floordiv divisor`, once no multiple of the divisor is left in it.
Expr divideRemainder(const Expr &remainder, const Expr &divisor) {
  std::optional<int64_t> constant = divisor.asConstant();
  if (remainder == 0 || (constant && remainder.asConstant()))
    return 0;
  if (int64_t factor = constant ? coefficientDivisor(remainder, *constant) : 1; factor > 1)
    return floorDiv(divide(remainder, factor).quotient, *constant / factor);
  for (const Term &term : remainder.terms()) {
    const AtomRef &inner = term.factors.front();
    // (x floordiv a + y) floordiv b == (x + a*y) floordiv (a*b)
    if (term.coefficient == 1 && term.factors.size() == 1 && inner->kind == Atom::Kind::FloorDiv) {
      Expr merged =
          floorDiv(inner->lhs + inner->rhs * (remainder - Expr(inner)), inner->rhs * divisor);
      if (!merged.overflowed())
        return merged;
    }
  }
  if (const Atom *inner = remainder.asAtom(); inner && inner->kind == Atom::Kind::Mod)
    if (std::optional<Expr> count = exactQuotient(inner->rhs, divisor))
      return mod(floorDiv(inner->lhs, divisor), *count);
  return makeAtom(Atom::Kind::FloorDiv, remainder, divisor);
}

} // namespace

Division divide(const Expr &dividend, const Expr &divisor) {
  if (divisor == 0)
    return {0, dividend};
  Term lead = leadingTerm(divisor);
  Division result{0, dividend};
  while (!result.remainder.overflowed()) {
    std::vector<Term> parts;
    for (const Term &term : result.remainder.terms())
      if (std::optional<Term> part = divideTerm(term, lead))
        parts.push_back(std::move(*part));
    if (parts.empty())
      break;
    Expr part(std::move(parts), 0);
    result = {result.quotient + part, result.remainder - part * divisor};
  }
  if (std::optional<int64_t> constant = divisor.asConstant(); constant && *constant > 0) {
    int64_t offset = result.remainder.constantTerm();
    result = {result.quotient + llvm::divideFloorSigned(offset, *constant),
              Expr(result.remainder.terms().vec(), llvm::mod(offset, *constant))};
  }
  return result;
}

std::optional<Expr> exactQuotient(const Expr &a, const Expr &b) {
  if (b == 0 || b.overflowed())
    return std::nullopt;
  if (b.asConstant() && b.constantTerm() < 0)
    return exactQuotient(-a, -b);
  auto [quotient, remainder] = divide(a, b);
  return remainder == 0 ? std::optional(quotient) : std::nullopt;
}

Expr floorDiv(const Expr &a, const Expr &b) {
  if (a.overflowed() || b == 1)
    return a;
  if (b.overflowed() || b == 0)
    return b;
  if (b.asConstant() && b.constantTerm() < 0)
    return floorDiv(-a, -b);
  auto [quotient, remainder] = divide(a, b);
  return remainder.overflowed() ? remainder : quotient + divideRemainder(remainder, b);
}

Expr ceilDiv(const Expr &a, const Expr &b) {
  if (b.asConstant() && b.constantTerm() < 0)
    return ceilDiv(-a, -b);
  return b == 0 ? b : floorDiv(a - 1, b) + 1;
}

Expr mod(const Expr &a, const Expr &b) {
  if (b.overflowed() || b == 0)
    return b;
  std::optional<int64_t> constant = b.asConstant();
  if (constant && *constant < 0)
    return -mod(-a, -b);
  Expr remainder = divide(a, b).remainder;
  if (remainder.overflowed() || remainder == 0 || (constant && remainder.asConstant()))
    return remainder;
  if (int64_t factor = constant ? coefficientDivisor(remainder, *constant) : 1; factor > 1) {
    Division parts = divide(remainder, factor);
    return mod(parts.quotient, *constant / factor) * factor + parts.remainder;
  }
  for (const Term &term : remainder.terms()) {
    const AtomRef &inner = term.factors.front();
    // An inner mod only removes multiples of b.
    if (term.factors.size() == 1 && inner->kind == Atom::Kind::Mod &&
        exactQuotient(inner->rhs * term.coefficient, b))
      return mod(remainder + (inner->lhs - Expr(inner)) * term.coefficient, b);
  }
  return makeAtom(Atom::Kind::Mod, remainder, b);
}

Expr fixedPart(const Term &term) {
  Term fixed{term.coefficient, {}};
  for (const AtomRef &atom : term.factors)
    if (atom->kind != Atom::Kind::Variable && !atom->lhs.hasVariables() &&
        !atom->rhs.hasVariables())
      fixed.factors.push_back(atom);
  return {{std::move(fixed)}, 0};
}

Expr commonFactor(const Expr &multiple, const Expr &divisor) {
  if (exactQuotient(multiple, divisor))
    return divisor;
  Term common = leadingTerm(divisor);
  for (const Expr *expr : {&multiple, &divisor}) {
    common.coefficient =
        coefficientDivisor(*expr, greatestCommonDivisor(common.coefficient, expr->constantTerm()));
    if (expr->constantTerm() != 0)
      common.factors.clear();
    for (const Term &term : expr->terms()) {
      decltype(common.factors) shared;
      std::ranges::set_intersection(common.factors, term.factors, std::back_inserter(shared),
                                    atomLess);
      common.factors = std::move(shared);
    }
  }
  return {{std::move(common)}, 0};
}

Isolated isolate(const Expr &expr, const Atom &atom) {
  std::vector<Term> with;
  std::vector<Term> without;
  for (Term term : expr.terms()) {
    auto *found = llvm::find_if(term.factors,
                                [&](const AtomRef &other) { return compare(*other, atom) == 0; });
    bool has = found != term.factors.end();
    if (has)
      term.factors.erase(found);
    (has ? with : without).push_back(std::move(term));
  }
  return {Expr(std::move(with), 0), Expr(std::move(without), expr.constantTerm())};
}

llvm::SmallVector<AtomRef> topAtoms(const Expr &expr) {
  llvm::SmallVector<AtomRef> atoms;
  for (const Term &term : expr.terms())
    for (const AtomRef &atom : term.factors)
      if (llvm::none_of(atoms, [&](const AtomRef &seen) { return compare(*seen, *atom) == 0; }))
        atoms.push_back(atom);
  return atoms;
}

} // namespace fusec
