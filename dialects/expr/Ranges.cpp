// Proofs and bounds. The simplifier that uses them is in RangesSimplify.cpp.
#include "dialects/expr/Ranges.h"

#include "dialects/expr/ExprDivision.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cmath>

namespace fusec {
namespace {

/// Proves `expr >= 0` by replacing one atom after another with its worst bound.
class Prover {
public:
  explicit Prover(const Ranges &ranges) : ranges(ranges) {}

  bool prove(const Expr &expr) {
    if (std::optional<int64_t> constant = expr.asConstant())
      return *constant >= 0;
    if (isPlainlyNonNegative(expr))
      return true;
    if (expr.overflowed() || --budget < 0)
      return false;
    llvm::SmallVector<AtomRef> atoms = topAtoms(expr);
    llvm::sort(atoms, [&](const AtomRef &a, const AtomRef &b) { return rank(a) > rank(b); });
    for (const AtomRef &atom : atoms) {
      Isolated parts = isolate(expr, *atom);
      if (prove(parts.coefficient))
        return proveAtLowest(*atom, parts);
      if (prove(-parts.coefficient))
        return proveAtHighest(*atom, parts);
    }
    return false;
  }

private:
  static bool isPlainlyNonNegative(const Expr &expr) {
    return expr.constantTerm() >= 0 && llvm::all_of(expr.terms(), [](const Term &term) {
             return term.coefficient > 0 && llvm::all_of(term.factors, [](const AtomRef &atom) {
                      return atom->kind <= Atom::Kind::Symbol || atom->kind == Atom::Kind::Mod;
                    });
           });
  }

  /// An atom goes before those that its bounds may mention, so that they can cancel.
  std::pair<int, unsigned> rank(const AtomRef &atom) const {
    if (atom->kind == Atom::Kind::Symbol)
      return {0, ranges.limitOf(atom->name) ? 1 : 0};
    if (!atom->isBinary())
      return {atom->kind == Atom::Kind::Variable ? 2 : 0, 0};
    bool varies = atom->lhs.hasVariables() || atom->rhs.hasVariables();
    return {varies ? 3 : 1, atom->lhs.complexity() + atom->rhs.complexity()};
  }

  bool proveAt(const Expr &value, const Isolated &parts) {
    return prove(parts.coefficient * value + parts.rest);
  }

  /// For `x floordiv s`, given a bound on s times the quotient. An integer e is not negative
  /// exactly when `s*e + s - 1` is not.
  bool proveScaled(const Expr &scaled, const Expr &divisor, const Isolated &parts) {
    return prove(parts.coefficient * scaled + divisor * (parts.rest + 1) - 1);
  }

  bool proveAtLowest(const Atom &atom, const Isolated &parts) {
    switch (atom.kind) {
    case Atom::Kind::Symbol:
      return proveAt(ranges.bounds(atom.name).lower, parts);
    case Atom::Kind::FloorDiv:
      return (prove(atom.lhs) && proveAt(0, parts)) ||
             proveScaled(atom.lhs - atom.rhs + 1, atom.rhs, parts);
    case Atom::Kind::Min:
      return proveAt(atom.lhs, parts) && proveAt(atom.rhs, parts);
    case Atom::Kind::Max:
      return proveAt(atom.lhs, parts) || proveAt(atom.rhs, parts);
    default:
      return proveAt(0, parts);
    }
  }

  bool proveAtHighest(const Atom &atom, const Isolated &parts) {
    switch (atom.kind) {
    case Atom::Kind::Variable:
      return proveAt(ranges.extent(atom.id) - 1, parts);
    case Atom::Kind::Symbol: {
      std::optional<int64_t> upper = ranges.bounds(atom.name).upper;
      const Expr *limit = ranges.limitOf(atom.name);
      return (upper && proveAt(*upper, parts)) || (limit && proveAt(*limit - 1, parts));
    }
    case Atom::Kind::FloorDiv:
      return proveScaled(atom.lhs, atom.rhs, parts) ||
             (prove(atom.lhs) && proveAt(atom.lhs, parts));
    case Atom::Kind::Mod:
      return proveAt(atom.rhs - 1, parts) || (prove(atom.lhs) && proveAt(atom.lhs, parts));
    case Atom::Kind::Min:
      return proveAt(atom.lhs, parts) || proveAt(atom.rhs, parts);
    case Atom::Kind::Max:
      return proveAt(atom.lhs, parts) && proveAt(atom.rhs, parts);
    default:
      return false;
    }
  }

  const Ranges &ranges;
  /// Min and max branch, so a proof could otherwise take exponential time.
  int budget = 300;
};

Ranges::Interval multiply(const Ranges &ranges, const Ranges::Interval &a,
                          const Ranges::Interval &b) {
  auto least = [&](const Expr &x, const Expr &y) { return ranges.simplify(min(x, y)); };
  auto most = [&](const Expr &x, const Expr &y) { return ranges.simplify(max(x, y)); };
  if (a.lower == a.upper && ranges.provesNonNegative(a.lower))
    return {a.lower * b.lower, a.lower * b.upper};
  if (a.lower == a.upper && ranges.provesNonNegative(-a.lower))
    return {a.lower * b.upper, a.lower * b.lower};
  Exprs corners = {a.lower * b.lower, a.lower * b.upper, a.upper * b.lower, a.upper * b.upper};
  return {least(least(corners[0], corners[1]), least(corners[2], corners[3])),
          most(most(corners[0], corners[1]), most(corners[2], corners[3]))};
}

Ranges::Interval intervalOf(const Ranges &ranges, const AtomRef &atom) {
  if (atom->kind == Atom::Kind::Variable)
    return {0, ranges.extent(atom->id) - 1};
  if (Expr whole(atom); !whole.hasVariables())
    return {whole, whole};
  Ranges::Interval lhs = ranges.interval(atom->lhs);
  Ranges::Interval rhs = ranges.interval(atom->rhs);
  if (atom->kind == Atom::Kind::Mod)
    return {0, ranges.provesNonNegative(lhs.lower) ? min(lhs.upper, rhs.upper - 1) : rhs.upper - 1};
  return {combine(atom->kind, lhs.lower, rhs.lower), combine(atom->kind, lhs.upper, rhs.upper)};
}

double typicalAtom(const Ranges &ranges, const Atom &atom) {
  constexpr int64_t kTypicalSize = 128;
  if (atom.kind == Atom::Kind::Symbol) {
    SymbolBounds bounds = ranges.bounds(atom.name);
    return static_cast<double>(
        std::min(std::max(kTypicalSize, bounds.lower), bounds.upper.value_or(INT64_MAX)));
  }
  double lhs = ranges.typical(atom.lhs);
  double rhs = ranges.typical(atom.rhs);
  if (atom.kind == Atom::Kind::Min || atom.kind == Atom::Kind::Max)
    return atom.kind == Atom::Kind::Min ? std::min(lhs, rhs) : std::max(lhs, rhs);
  if (rhs <= 0)
    return 0;
  return atom.kind == Atom::Kind::FloorDiv ? std::floor(lhs / rhs) : rhs / 2;
}

} // namespace

llvm::hash_code hash_value(const SymbolBounds &bounds) {
  return llvm::hash_combine(bounds.name, bounds.lower, bounds.upper, bounds.limit);
}

Ranges::Ranges(llvm::ArrayRef<SymbolBounds> declared) {
  std::map<std::string, SymbolBounds, std::less<>> byName;
  for (const SymbolBounds &symbol : declared)
    byName[symbol.name] = symbol;
  symbols = std::make_shared<const decltype(byName)>(std::move(byName));
}

Ranges Ranges::over(llvm::ArrayRef<Expr> newExtents) const {
  Ranges result;
  result.symbols = symbols;
  result.extents.assign(newExtents.begin(), newExtents.end());
  return result;
}

unsigned Ranges::addVariable(const Expr &extent) {
  extents.push_back(extent);
  return extents.size() - 1;
}

SymbolBounds Ranges::bounds(llvm::StringRef symbol) const {
  if (symbols)
    if (auto found = symbols->find(std::string_view(symbol)); found != symbols->end())
      return found->second;
  return {symbol.str()};
}

const Expr *Ranges::limitOf(llvm::StringRef symbol) const {
  if (symbols)
    if (auto found = symbols->find(std::string_view(symbol)); found != symbols->end())
      if (const std::optional<Expr> &limit = found->second.limit)
        return &*limit;
  return nullptr;
}

bool Ranges::provesNonNegative(const Expr &expr) const { return Prover(*this).prove(expr); }

bool Ranges::proves(const Condition &condition) const {
  return provesNonNegative(simplify(condition.margin()));
}

bool Ranges::provesWithin(const Expr &index, const Expr &size) const {
  return provesNonNegative(index) && provesNonNegative(size - 1 - index);
}

Ranges::Interval Ranges::interval(const Expr &expr) const {
  if (!expr.hasVariables())
    return {expr, expr};
  // Terms in one variable go together, so that `d0*n - d0` is bounded as `d0*(n - 1)`.
  Interval total;
  Expr rest = expr;
  for (const AtomRef &atom : topAtoms(expr)) {
    if (!Expr(atom).hasVariables())
      continue;
    Isolated parts = isolate(rest, *atom);
    Interval part = multiply(*this, interval(parts.coefficient), intervalOf(*this, atom));
    total = {total.lower + part.lower, total.upper + part.upper};
    rest = parts.rest;
  }
  return {simplify(total.lower + rest), simplify(total.upper + rest)};
}

double Ranges::typical(const Expr &size) const {
  auto total = static_cast<double>(size.constantTerm());
  for (const Term &term : size.terms()) {
    auto value = static_cast<double>(term.coefficient);
    for (const AtomRef &atom : term.factors)
      value *= typicalAtom(*this, *atom);
    total += value;
  }
  return total;
}

} // namespace fusec
