#include "compiler/plan/SizeTable.h"

#include "dialects/expr/ExprDivision.h"
#include "runtime/support/Error.h"

#include <set>

namespace fusec {

SizeId SizeTable::add(SizeOp::Kind kind, int64_t a, int64_t b) {
  auto [entry, isNew] = ids.try_emplace({kind, a, b}, ops.size());
  if (isNew) {
    ops.push_back({kind, a, b});
    late.push_back(ops.back().isBinary() ? late[a] || late[b] : kind == SizeOp::Kind::Assigned);
  }
  return entry->second;
}

void SizeTable::define(llvm::StringRef symbol, SizeId value) {
  if (known.try_emplace(symbol.str(), value).second)
    all[definitions.emplace_back(symbol)] = value;
}

bool SizeTable::knowsAllOf(const Expr &expr) const {
  bool allKnown = true;
  expr.walk(
      [&](const Atom &atom) { allKnown &= atom.kind != Atom::Kind::Symbol || knows(atom.name); });
  return allKnown;
}

void SizeTable::closeScope(size_t scope) {
  for (; definitions.size() > scope; definitions.pop_back())
    known.erase(definitions.back());
}

SizeId SizeTable::of(const Expr &expr) {
  std::optional<SizeId> sum;
  auto accumulate = [&](std::optional<SizeId> &total, SizeOp::Kind kind, SizeId operand) {
    total = total ? add(kind, *total, operand) : operand;
  };
  for (const Term &term : expr.terms()) {
    std::optional<SizeId> value;
    for (const AtomRef &atom : term.factors)
      accumulate(value, SizeOp::Kind::Mul, ofAtom(*atom));
    if (term.coefficient != 1 || !value)
      accumulate(value, SizeOp::Kind::Mul, of(term.coefficient));
    accumulate(sum, SizeOp::Kind::Add, value.value_or(0));
  }
  if (expr.constantTerm() != 0 || !sum)
    accumulate(sum, SizeOp::Kind::Add, add(SizeOp::Kind::Constant, expr.constantTerm()));
  return sum.value_or(0);
}

SizeId SizeTable::ofAtom(const Atom &atom) {
  auto binary = [&](SizeOp::Kind kind) {
    SizeId lhs = of(atom.lhs);
    return add(kind, lhs, of(atom.rhs));
  };
  switch (atom.kind) {
  case Atom::Kind::Symbol:
    if (auto found = known.find(atom.name); found != known.end())
      return found->second;
    if (all.contains(atom.name))
      fail("the size '{}' is used outside the branch or loop that gives it its value; pass it on "
           "as the size of a result",
           atom.name);
    fail(
        "no input fixes the size '{}'; use it as the size of an argument's axis, or write a number",
        atom.name);
  case Atom::Kind::FloorDiv:
    return binary(SizeOp::Kind::FloorDiv);
  case Atom::Kind::Mod:
    return binary(SizeOp::Kind::Mod);
  case Atom::Kind::Min:
    return binary(SizeOp::Kind::Min);
  case Atom::Kind::Max:
    return binary(SizeOp::Kind::Max);
  default:
    fail("a size does not fit in 64 bits; make the tensors smaller");
  }
}

bool SizeTable::solve(const Expr &expr, const SizeOp &actual) {
  auto unknownsOf = [&](const Expr &part) {
    std::set<std::string> names;
    part.walk([&](const Atom &atom) {
      if (atom.kind == Atom::Kind::Symbol && !known.contains(atom.name))
        names.insert(atom.name);
    });
    return names;
  };
  std::set<std::string> unknowns = unknownsOf(expr);
  if (unknowns.size() != 1)
    return false;
  Expr symbol = Expr::symbol(*unknowns.begin());
  auto [coefficient, rest] = isolate(expr, *symbol.asAtom());
  if (!coefficient.asConstant() || coefficient == 0 || !unknownsOf(rest).empty())
    return false;
  SizeId value = add(actual.kind, actual.a, actual.b);
  if (rest != 0)
    value = add(SizeOp::Kind::Add, value, of(-rest));
  if (coefficient != 1)
    value = add(SizeOp::Kind::FloorDiv, value, of(coefficient));
  define(*unknowns.begin(), value);
  return true;
}

} // namespace fusec
