#include "dialects/expr/SizeSolver.h"

#include "dialects/expr/ExprDivision.h"

#include <set>

namespace fusec {
namespace {

bool mentions(const Expr &expr, const Atom &wanted) {
  bool found = false;
  expr.walk([&](const Atom &atom) { found |= compare(atom, wanted) == 0; });
  return found;
}

/// Solves `zero == 0`, if it is linear in the unknown and the solution is whole for all values of
/// the others.
std::optional<SizeSolver::Solution> solveFor(const Expr &unknown, const Expr &zero) {
  auto [coefficient, rest] = isolate(zero, *unknown.asAtom());
  int64_t factor = coefficient.asConstant().value_or(0);
  if (factor == 0 || factor == INT64_MIN || mentions(rest, *unknown.asAtom()))
    return std::nullopt;
  std::optional<Expr> value = exactQuotient(-rest, factor);
  if (!value || value->overflowed())
    return std::nullopt;
  return SizeSolver::Solution{unknown, *value, std::abs(factor)};
}

} // namespace

Expr SizeSolver::fresh() {
  Expr variable = Expr::variable(positionOfVariable.size());
  positionOfVariable.push_back(unknowns.size());
  unknowns.push_back({variable});
  return variable;
}

Expr SizeSolver::declare(llvm::StringRef symbol) {
  auto [entry, isNew] = positionOfSymbol.try_emplace(symbol, unknowns.size());
  if (isNew)
    unknowns.push_back({Expr::symbol(symbol)});
  return unknowns[entry->second].expr;
}

std::optional<size_t> SizeSolver::positionOf(const Atom &atom) const {
  if (atom.kind == Atom::Kind::Variable && atom.id < positionOfVariable.size())
    return positionOfVariable[atom.id];
  if (atom.kind == Atom::Kind::Symbol)
    if (auto found = positionOfSymbol.find(atom.name); found != positionOfSymbol.end())
      return found->second;
  return std::nullopt;
}

bool SizeSolver::equate(const Expr &a, const Expr &b, Filter accepts) {
  Expr zero = resolve(a) - resolve(b);
  if (zero.overflowed())
    return false;
  std::set<size_t, std::greater<>> latestFirst;
  zero.walk([&](const Atom &atom) {
    if (std::optional<size_t> position = positionOf(atom))
      latestFirst.insert(*position);
  });
  for (size_t position : latestFirst) {
    std::optional<Solution> solution = solveFor(unknowns[position].expr, zero);
    if (solution && (!accepts || accepts(*solution))) {
      unknowns[position].solution = solution->value;
      return true;
    }
  }
  return false;
}

Expr SizeSolver::resolve(const Expr &size) const {
  return size.substitute([&](const Atom &atom) -> std::optional<Expr> {
    std::optional<size_t> position = positionOf(atom);
    if (!position)
      return std::nullopt;
    std::optional<Expr> &solution = unknowns[*position].solution;
    if (solution)
      solution = resolve(*solution);
    return solution;
  });
}

} // namespace fusec
