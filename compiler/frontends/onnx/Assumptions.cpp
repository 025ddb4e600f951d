#include "compiler/frontends/onnx/Assumptions.h"

#include "compiler/frontends/onnx/InputValues.h"
#include "dialects/fuse/ControlOps.h"

#include "llvm/Support/MathExtras.h"

#include <fmt/ranges.h>

#include <numeric>

namespace fusec::onnx {
namespace {

using Relation = Condition::Relation;

/// What a size is taken to be when only an example could tell.
constexpr int64_t kModerateSize = 16;

bool holds(int64_t lhs, Relation relation, int64_t rhs) {
  switch (relation) {
  case Relation::Equal:
    return lhs == rhs;
  case Relation::NotEqual:
    return lhs != rhs;
  case Relation::Less:
    return lhs < rhs;
  case Relation::LessOrEqual:
    return lhs <= rhs;
  }
  llvm_unreachable("unknown relation");
}

Condition isOneOr(const Expr &size, const Expr &target) {
  return atMost(min(max(size - 1, 1 - size), max(size - target, target - size)), 0);
}

} // namespace

Expr Assumptions::declare(const std::string &name, std::optional<int64_t> value) {
  if (llvm::none_of(now.symbols, [&](const SymbolBounds &symbol) { return symbol.name == name; }))
    now.symbols.push_back({name});
  if (value)
    example.try_emplace(name, *value);
  return now.solver.declare(name);
}

Expr Assumptions::declareFromData(SymbolBounds wanted) {
  wanted.name = declareSymbol(builder, wanted).asSymbol()->str();
  symbolsFromData.insert(wanted.name);
  now.symbols.push_back(wanted);
  now.ranges = Ranges(now.symbols);
  return now.solver.declare(wanted.name);
}

bool Assumptions::isFromData(const Expr &expr) const {
  bool found = false;
  if (!symbolsFromData.empty())
    simplify(expr).walk([&](const Atom &atom) {
      found |= atom.kind == Atom::Kind::Symbol && symbolsFromData.contains(atom.name);
    });
  return found;
}

bool Assumptions::isFromData(const Condition &condition) const {
  return isFromData(condition.lhs) || isFromData(condition.rhs);
}

bool Assumptions::conflicts(const std::string &name, int64_t value) const {
  return example.contains(name) && example.at(name) != value;
}

std::string Assumptions::describeExample() const {
  std::vector<std::string> values;
  for (const SymbolBounds &symbol : now.symbols)
    if (example.contains(symbol.name))
      values.push_back(fmt::format("{} = {}", symbol.name, example.at(symbol.name)));
  return fmt::to_string(fmt::join(values, ", "));
}

Expr Assumptions::simplify(const Expr &expr) const {
  if (expr.asConstant() || expr.overflowed())
    return expr;
  return now.ranges.simplify(now.solver.resolve(expr));
}

Exprs Assumptions::simplify(llvm::ArrayRef<Expr> exprs) const {
  return llvm::map_to_vector<4>(exprs, [&](const Expr &expr) { return simplify(expr); });
}

Condition Assumptions::simplify(const Condition &condition) const {
  return {simplify(condition.lhs), condition.relation, simplify(condition.rhs)};
}

Ranges::Interval Assumptions::interval(const Expr &index, llvm::ArrayRef<Expr> sizes) const {
  return now.ranges.over(sizes).interval(index);
}

bool Assumptions::proves(const Condition &condition) const {
  if (condition.lhs.asConstant() && condition.rhs.asConstant())
    return holds(condition.lhs.constantTerm(), condition.relation, condition.rhs.constantTerm());
  if (now.ranges.proves(condition))
    return true;
  Expr margin = condition.margin();
  return !margin.overflowed() && llvm::any_of(now.facts, [&](const Expr &fact) {
    return now.ranges.provesNonNegative(margin - fact);
  });
}

std::optional<bool> Assumptions::known(const Condition &condition) const {
  Condition plain = simplify(condition);
  if (plain.lhs.overflowed() || plain.rhs.overflowed())
    return std::nullopt;
  if (proves(plain))
    return true;
  if (proves(plain.negated()))
    return false;
  return std::nullopt;
}

bool Assumptions::guess(const Condition &condition, std::optional<bool> usually) const {
  if (condition.margin().overflowed())
    invalid("a size does not fit in 64 bits");
  if (example.empty() && usually)
    return *usually;
  if (example.empty() && condition.relation <= Relation::NotEqual)
    return condition.relation == Relation::NotEqual;
  return holds(likelyValue(condition.lhs), condition.relation, likelyValue(condition.rhs));
}

int64_t Assumptions::likelyValue(const Expr &size) const {
  return size.evaluate([&](const Atom &symbol) {
    if (!example.empty())
      return example.at(symbol.name);
    SymbolBounds bounds = now.ranges.bounds(symbol.name);
    return std::max(bounds.lower, std::min(kModerateSize, bounds.upper.value_or(kModerateSize)));
  });
}

int64_t Assumptions::fix(const Expr &size) {
  Expr plain = simplify(size);
  if (plain.overflowed())
    invalid("a size does not fit in 64 bits");
  if (isFromData(plain)) {
    askForInputsBehind(builder, plain);
    fail<DependsOnData>("it needs the value of {} before the model runs, but that comes from data",
                        plain.str());
  }
  int64_t value = likelyValue(plain);
  if (Condition assumed = equal(plain, value); known(assumed) != true) {
    hasInventedSize |= example.empty();
    assume(assumed, describe(builder.getLoc()) + " was compiled for " + assumed.str());
  }
  return value;
}

std::optional<bool> Assumptions::tryDecide(const Condition &condition,
                                           std::optional<bool> usually) {
  if (std::optional<bool> answer = known(condition); answer || isFromData(condition))
    return answer;
  Condition plain = simplify(condition);
  bool answer = guess(plain, usually);
  if (example.empty() && guesses++ == overruled)
    answer = !answer;
  Condition assumed = answer ? plain : plain.negated();
  assume(assumed, describe(builder.getLoc()) + " was compiled for " + assumed.str());
  return answer;
}

bool Assumptions::decide(const Condition &condition, std::optional<bool> usually) {
  if (std::optional<bool> answer = tryDecide(condition, usually))
    return *answer;
  throw Undecided{simplify(condition)};
}

bool Assumptions::allows(const Condition &condition) const {
  std::optional<bool> answer = known(condition);
  return answer ? *answer : isFromData(condition) || guess(simplify(condition), true);
}

void Assumptions::demand(const Condition &condition, const std::string &problem) {
  std::optional<bool> answer = known(condition);
  if (answer == true)
    return;
  Condition plain = simplify(condition);
  if (answer)
    invalid("{}", problem);
  std::string node = describe(builder.getLoc());
  if (isFromData(plain)) {
    if (plain.margin().overflowed())
      invalid("a size does not fit in 64 bits");
    return assume(plain, fmt::format("{}: {}", node, problem));
  }
  if (guess(plain, true))
    return assume(plain, node + " needs " + plain.str());
  // In a branch this becomes an error at run time, which must not strike calls of other sizes.
  assumedOfInputs.push_back({plain.negated(), node + " was compiled for " + plain.negated().str()});
  invalid("{}", problem);
}

Expr Assumptions::unify(const Expr &a, const Expr &b, const std::string &problem) {
  demand(equal(a, b), problem);
  Expr first = simplify(a);
  Expr second = simplify(b);
  return second.complexity() < first.complexity() ? second : first;
}

Expr Assumptions::broadcast(const Expr &a, const Expr &b, const std::string &problem) {
  if (a == b || known(equal(b, 1)) == true)
    return a;
  if (known(equal(a, 1)) == true)
    return b;
  if (isFromData(equal(a, b)) && known(equal(a, b)) != true)
    return broadcastEitherWay(simplify(a), simplify(b), problem);
  if (decide(equal(a, b), true))
    return unify(a, b, problem);
  // Of a symbol and a number, only the symbol can be 1, so it is asked about first.
  bool bFirst = a.asConstant().has_value();
  if (decide(equal(bFirst ? b : a, 1), true))
    return bFirst ? a : b;
  demand(equal(bFirst ? a : b, 1), problem);
  return bFirst ? b : a;
}

bool Assumptions::mayBeOne(const Expr &size) const {
  // Ranges do not show that `2*k` is never 1.
  Expr rest = simplify(size) - 1;
  uint64_t divisor = 0;
  for (const Term &term : rest.terms())
    divisor = std::gcd(divisor, llvm::AbsoluteValue(term.coefficient));
  return known(equal(size, 1)) != false &&
         (divisor == 0 || llvm::AbsoluteValue(rest.constantTerm()) % divisor == 0);
}

Expr Assumptions::broadcastEitherWay(const Expr &a, const Expr &b, const std::string &problem) {
  auto decides = [&](const Expr &size, const Expr &other) {
    return !mayBeOne(size) || known(isOneOr(other, size)) == true;
  };
  Expr common = decides(a, b) ? a : decides(b, a) ? b : simplify(max(a, b) * min(min(a, b), 1));
  for (const Expr &size : {a, b})
    broadcastStep(size, common, problem);
  return simplify(common);
}

Expr Assumptions::broadcastStep(const Expr &size, const Expr &target, const std::string &problem) {
  if (known(equal(size, 1)) == true)
    return 0;
  std::optional<bool> isSame = tryDecide(equal(size, target), true);
  if (isSame == true)
    return 1;
  if (isSame == false || known(equal(target, 1)) == true) {
    demand(equal(size, 1), problem);
    return 0;
  }
  if (!mayBeOne(size)) {
    demand(equal(size, target), problem);
    return 1;
  }
  demand(isOneOr(size, target), problem);
  return simplify(min(max(size - 1, 0), 1));
}

void Assumptions::assume(const Condition &condition, const std::string &message) {
  // The message names the node, which a location would put in front of it once more.
  GraphBuilder unlocated = builder;
  unlocated.setLoc(builder.getUnknownLoc());
  unlocated.require(condition, message);
  if (!isFromData(condition))
    assumedOfInputs.push_back({condition, message});
  if (condition.relation == Relation::Equal && solve(condition))
    return;
  now.facts.push_back(condition.margin());
  tightenBounds(now.facts.back());
}

/// An equation that does not give an input's symbol outright stays a fact. So does one whose
/// solution might be negative, since no size could then be proved not to be. A symbol is never
/// spelled by one that gets its value from data later.
bool Assumptions::solve(const Condition &equation) {
  auto isPlain = [&](const SizeSolver::Solution &solution) {
    const SymbolBounds *unknown = &boundsOf(*solution.unknown.asSymbol());
    bool isLater = false;
    solution.value.walk([&](const Atom &atom) {
      isLater |= symbolsFromData.contains(atom.name) && &boundsOf(atom.name) > unknown;
    });
    return (solution.factor == 1 || symbolsFromData.contains(unknown->name)) && !isLater &&
           now.ranges.provesNonNegative(solution.value);
  };
  if (!now.solver.equate(equation.lhs, equation.rhs, isPlain))
    return false;
  for (SymbolBounds &symbol : now.symbols)
    if (symbol.limit)
      symbol.limit = now.solver.resolve(*symbol.limit);
  now.ranges = Ranges(now.symbols);
  for (Expr &fact : now.facts) {
    fact = simplify(fact);
    tightenBounds(fact);
  }
  return true;
}

void Assumptions::tightenBounds(const Expr &nonNegative) {
  if (nonNegative.terms().size() != 1)
    return;
  const Term &term = nonNegative.terms().front();
  int64_t constant = nonNegative.constantTerm();
  if (constant == std::numeric_limits<int64_t>::min())
    return;
  for (const AtomRef &factor : term.factors) {
    if (factor->kind != Atom::Kind::Symbol)
      continue;
    SymbolBounds &bounds = boundsOf(factor->name);
    bool isAlone = term.factors.size() == 1;
    if (term.coefficient > 0 && constant < 0) {
      // No factor of a positive product is 0.
      int64_t least = isAlone ? llvm::divideCeilSigned(-constant, term.coefficient) : 1;
      bounds.lower = std::max(bounds.lower, least);
    } else if (term.coefficient < 0 && isAlone) {
      int64_t most = llvm::divideFloorSigned(-constant, term.coefficient);
      bounds.upper = std::min(bounds.upper.value_or(most), most);
    }
  }
  now.ranges = Ranges(now.symbols);
}

SymbolBounds &Assumptions::boundsOf(llvm::StringRef name) {
  return *llvm::find_if(now.symbols,
                        [&](const SymbolBounds &symbol) { return symbol.name == name; });
}

} // namespace fusec::onnx
