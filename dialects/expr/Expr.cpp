// The normal form of expressions, and queries on it. Division is in ExprDivision.cpp.
#include "dialects/expr/Expr.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <limits>

namespace fusec {
namespace {

template <typename T>
int threeWay(const T &a, const T &b) {
  if (a == b)
    return 0;
  return a < b ? -1 : 1;
}

/// Higher degrees first, then by atoms. Multiplication keeps this order, as division needs.
int compareFactors(const Term &a, const Term &b) {
  if (a.factors.size() != b.factors.size())
    return threeWay(b.factors.size(), a.factors.size());
  for (auto [x, y] : llvm::zip(a.factors, b.factors))
    if (int order = compare(*x, *y))
      return order;
  return 0;
}

Expr overflow() { return Expr(std::make_shared<const Atom>(Atom{.kind = Atom::Kind::Overflow})); }

int64_t evaluateBinary(Atom::Kind kind, int64_t a, int64_t b) {
  if (kind == Atom::Kind::Min || kind == Atom::Kind::Max)
    return kind == Atom::Kind::Min ? std::min(a, b) : std::max(a, b);
  if (b == 0)
    return 0;
  if (b == -1)
    return kind == Atom::Kind::Mod ? 0 : static_cast<int64_t>(-static_cast<uint64_t>(a));
  int64_t remainder = a % b;
  bool roundsDown = remainder != 0 && (remainder < 0) != (b < 0);
  if (kind == Atom::Kind::Mod)
    return roundsDown ? remainder + b : remainder;
  return roundsDown ? a / b - 1 : a / b;
}

Expr extremum(Atom::Kind kind, const Expr &a, const Expr &b) {
  if (a.overflowed() || b.overflowed())
    return overflow();
  if (llvm::equal(a.terms(), b.terms(), [](const Term &x, const Term &y) {
        return x.coefficient == y.coefficient && compareFactors(x, y) == 0;
      }))
    return (a.constantTerm() < b.constantTerm()) == (kind == Atom::Kind::Min) ? a : b;
  bool swap = compare(a, b) < 0;
  return Expr(
      std::make_shared<const Atom>(Atom{.kind = kind, .lhs = swap ? b : a, .rhs = swap ? a : b}));
}

bool anyAtom(const Expr &expr, llvm::function_ref<bool(const Atom &)> matches) {
  for (const Term &term : expr.terms())
    for (const AtomRef &atom : term.factors)
      if (matches(*atom) || anyAtom(atom->lhs, matches) || anyAtom(atom->rhs, matches))
        return true;
  return false;
}

} // namespace

Expr::Expr(std::vector<Term> terms, int64_t constant) : offset(constant) {
  llvm::sort(terms, [](const Term &a, const Term &b) { return compareFactors(a, b) < 0; });
  size_t kept = 0;
  bool overflows = false;
  for (Term &term : terms) {
    if (term.factors.empty())
      overflows |= __builtin_add_overflow(offset, term.coefficient, &offset);
    else if (kept != 0 && compareFactors(terms[kept - 1], term) == 0)
      overflows |= __builtin_add_overflow(terms[kept - 1].coefficient, term.coefficient,
                                          &terms[kept - 1].coefficient);
    else if (Term &slot = terms[kept++]; &slot != &term)
      slot = std::move(term);
  }
  terms.resize(kept);
  llvm::erase_if(terms, [](const Term &term) { return term.coefficient == 0; });
  if (overflows)
    *this = overflow();
  else if (!terms.empty())
    sum = std::make_shared<const std::vector<Term>>(std::move(terms));
}

Expr::Expr(AtomRef atom)
    : sum(std::make_shared<const std::vector<Term>>(1, Term{1, {std::move(atom)}})) {}

Expr Expr::symbol(llvm::StringRef name) {
  return Expr(std::make_shared<const Atom>(Atom{.kind = Atom::Kind::Symbol, .name = name.str()}));
}

Expr Expr::variable(unsigned id) {
  return Expr(std::make_shared<const Atom>(Atom{.kind = Atom::Kind::Variable, .id = id}));
}

llvm::ArrayRef<Term> Expr::terms() const {
  return sum ? llvm::ArrayRef<Term>(*sum) : llvm::ArrayRef<Term>();
}

std::optional<int64_t> Expr::asConstant() const {
  return sum ? std::nullopt : std::optional(offset);
}

const Atom *Expr::asAtom() const {
  if (offset != 0 || terms().size() != 1)
    return nullptr;
  const Term &term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

std::optional<unsigned> Expr::asVariable() const {
  const Atom *atom = asAtom();
  return atom && atom->kind == Atom::Kind::Variable ? std::optional(atom->id) : std::nullopt;
}

std::optional<llvm::StringRef> Expr::asSymbol() const {
  const Atom *atom = asAtom();
  if (!atom || atom->kind != Atom::Kind::Symbol)
    return std::nullopt;
  return atom->name;
}

bool Expr::overflowed() const {
  const Atom *atom = asAtom();
  return atom && atom->kind == Atom::Kind::Overflow;
}

bool Expr::hasVariables() const {
  return anyAtom(*this, [](const Atom &atom) { return atom.kind == Atom::Kind::Variable; });
}

bool Expr::uses(unsigned variable) const {
  return anyAtom(*this, [&](const Atom &atom) {
    return atom.kind == Atom::Kind::Variable && atom.id == variable;
  });
}

void Expr::walk(llvm::function_ref<void(const Atom &)> visit) const {
  for (const Term &term : terms()) {
    for (const AtomRef &atom : term.factors) {
      atom->lhs.walk(visit);
      atom->rhs.walk(visit);
      visit(*atom);
    }
  }
}

unsigned Expr::complexity() const {
  constexpr unsigned kBinaryCost = 8;
  unsigned total = terms().size();
  walk([&](const Atom &atom) { total += atom.isBinary() ? kBinaryCost : 1; });
  return total;
}

Expr Expr::mapAtoms(llvm::function_ref<Expr(const AtomRef &)> map) const {
  if (!sum || overflowed())
    return *this;
  std::vector<Term> result;
  for (const Term &term : terms()) {
    Expr value = term.coefficient;
    for (const AtomRef &atom : term.factors)
      value = value * map(atom);
    if (value.overflowed())
      return value;
    llvm::append_range(result, value.terms());
    result.push_back({value.offset, {}});
  }
  return {std::move(result), offset};
}

Expr Expr::substitute(llvm::function_ref<std::optional<Expr>(const Atom &)> replace) const {
  return mapAtoms([&](const AtomRef &atom) {
    if (atom->isBinary())
      return combine(atom->kind, atom->lhs.substitute(replace), atom->rhs.substitute(replace));
    std::optional<Expr> value = replace(*atom);
    return value ? *value : Expr(atom);
  });
}

Expr Expr::compose(llvm::ArrayRef<Expr> values) const {
  if (std::optional<unsigned> id = asVariable())
    return values[*id];
  return substitute([&](const Atom &atom) {
    return atom.kind == Atom::Kind::Variable ? std::optional(values[atom.id]) : std::nullopt;
  });
}

Expr Expr::replaceVariable(unsigned variable, const Expr &value) const {
  if (!uses(variable))
    return *this;
  return substitute([&](const Atom &atom) {
    bool matches = atom.kind == Atom::Kind::Variable && atom.id == variable;
    return matches ? std::optional(value) : std::nullopt;
  });
}

std::optional<Expr> Expr::strideAlong(unsigned variable) const {
  std::vector<Term> stride;
  for (const Term &term : terms()) {
    Term rest{term.coefficient, {}};
    for (const AtomRef &atom : term.factors) {
      if (atom->lhs.uses(variable) || atom->rhs.uses(variable))
        return std::nullopt;
      if (atom->kind != Atom::Kind::Variable || atom->id != variable)
        rest.factors.push_back(atom);
    }
    size_t degree = term.factors.size() - rest.factors.size();
    if (degree > 1)
      return std::nullopt;
    if (degree == 1)
      stride.push_back(std::move(rest));
  }
  return Expr(std::move(stride), 0);
}

int64_t Expr::evaluate(llvm::function_ref<int64_t(const Atom &)> leaf) const {
  auto total = static_cast<uint64_t>(offset);
  for (const Term &term : terms()) {
    auto value = static_cast<uint64_t>(term.coefficient);
    for (const AtomRef &atom : term.factors)
      value *= atom->isBinary()
                   ? evaluateBinary(atom->kind, atom->lhs.evaluate(leaf), atom->rhs.evaluate(leaf))
                   : leaf(*atom);
    total += value;
  }
  return static_cast<int64_t>(total);
}

Expr operator+(const Expr &a, const Expr &b) {
  if (a.asConstant() == 0 || b.overflowed())
    return b;
  if (b.asConstant() == 0 || a.overflowed())
    return a;
  int64_t constant = 0;
  if (__builtin_add_overflow(a.constantTerm(), b.constantTerm(), &constant))
    return overflow();
  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  llvm::append_range(terms, a.terms());
  llvm::append_range(terms, b.terms());
  return {std::move(terms), constant};
}

Expr operator-(const Expr &a) { return a * -1; }
Expr operator-(const Expr &a, const Expr &b) { return a + -b; }

Expr operator*(const Expr &a, const Expr &b) {
  if (a.asConstant() == 1 || b.overflowed())
    return b;
  if (b.asConstant() == 1 || a.overflowed())
    return a;
  bool overflows = false;
  auto times = [&](int64_t x, int64_t y) {
    int64_t result = 0;
    overflows |= __builtin_mul_overflow(x, y, &result);
    return result;
  };
  std::vector<Term> terms;
  for (const Term &x : a.terms()) {
    if (b.constantTerm() != 0)
      terms.push_back({times(x.coefficient, b.constantTerm()), x.factors});
    for (const Term &y : b.terms()) {
      Term &term = terms.emplace_back(Term{times(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors),
                         [](const AtomRef &p, const AtomRef &q) { return compare(*p, *q) < 0; });
    }
  }
  if (a.constantTerm() != 0)
    for (const Term &y : b.terms())
      terms.push_back({times(y.coefficient, a.constantTerm()), y.factors});
  int64_t constant = times(a.constantTerm(), b.constantTerm());
  return overflows ? overflow() : Expr(std::move(terms), constant);
}

Expr min(const Expr &a, const Expr &b) { return extremum(Atom::Kind::Min, a, b); }
Expr max(const Expr &a, const Expr &b) { return extremum(Atom::Kind::Max, a, b); }

Expr combine(Atom::Kind kind, const Expr &a, const Expr &b) {
  if (kind == Atom::Kind::FloorDiv)
    return floorDiv(a, b);
  return kind == Atom::Kind::Mod ? mod(a, b) : extremum(kind, a, b);
}

int compare(const Atom &a, const Atom &b) {
  if (&a == &b)
    return 0;
  if (a.kind != b.kind)
    return threeWay(a.kind, b.kind);
  if (!a.isBinary())
    return a.id != b.id ? threeWay(a.id, b.id) : a.name.compare(b.name);
  int order = compare(a.lhs, b.lhs);
  return order != 0 ? order : compare(a.rhs, b.rhs);
}

int compare(const Expr &a, const Expr &b) {
  if (a.terms().size() != b.terms().size())
    return threeWay(a.terms().size(), b.terms().size());
  if (a.terms().data() != b.terms().data()) {
    for (auto [x, y] : llvm::zip(a.terms(), b.terms())) {
      if (int order = compareFactors(x, y))
        return order;
      if (x.coefficient != y.coefficient)
        return threeWay(x.coefficient, y.coefficient);
    }
  }
  return threeWay(a.constantTerm(), b.constantTerm());
}

llvm::hash_code hash_value(const Expr &expr) {
  llvm::hash_code hash = llvm::hash_value(expr.constantTerm());
  for (const Term &term : expr.terms())
    for (const AtomRef &atom : term.factors)
      hash = atom->isBinary()
                 ? llvm::hash_combine(hash, term.coefficient, atom->kind, atom->lhs, atom->rhs)
                 : llvm::hash_combine(hash, term.coefficient, atom->id, atom->name);
  return hash;
}

Expr product(llvm::ArrayRef<Expr> sizes) {
  if (llvm::is_contained(sizes, Expr(0)))
    return 0;
  Expr result = 1;
  for (const Expr &size : sizes)
    result = result * size;
  return result;
}

Exprs identityIndex(size_t rank) {
  Exprs index;
  for (unsigned axis = 0; axis < rank; ++axis)
    index.push_back(Expr::variable(axis));
  return index;
}

Expr linearize(llvm::ArrayRef<Expr> index, llvm::ArrayRef<Expr> sizes) {
  Expr offset;
  for (auto [position, size] : llvm::zip_equal(index, sizes))
    offset = offset * size + position;
  return offset;
}

Exprs delinearize(const Expr &offset, llvm::ArrayRef<Expr> sizes) {
  Exprs index(sizes.size());
  const auto *leading = llvm::find_if(sizes, [](const Expr &size) { return size != 1; });
  Expr stride = 1;
  for (size_t axis = sizes.size(); axis-- > static_cast<size_t>(leading - sizes.begin());) {
    Expr quotient = floorDiv(offset, stride);
    index[axis] = &sizes[axis] == leading ? quotient : mod(quotient, sizes[axis]);
    stride = stride * sizes[axis];
  }
  return index;
}

Expr Condition::margin() const {
  switch (relation) {
  case Relation::Equal:
    return min(lhs - rhs, rhs - lhs);
  case Relation::NotEqual:
    return max(lhs - rhs, rhs - lhs) - 1;
  case Relation::Less:
    return rhs - lhs - 1;
  case Relation::LessOrEqual:
    return rhs - lhs;
  }
  llvm_unreachable("unknown relation");
}

Condition Condition::negated() const {
  switch (relation) {
  case Relation::Equal:
    return {lhs, Relation::NotEqual, rhs};
  case Relation::NotEqual:
    return {lhs, Relation::Equal, rhs};
  case Relation::Less:
    return {rhs, Relation::LessOrEqual, lhs};
  case Relation::LessOrEqual:
    return {rhs, Relation::Less, lhs};
  }
  llvm_unreachable("unknown relation");
}

llvm::hash_code hash_value(const Condition &condition) {
  return llvm::hash_combine(condition.lhs, condition.relation, condition.rhs);
}

} // namespace fusec
