#include "passes/import/linalg/Unknowns.h"

using namespace mlir;

namespace fusec::importing {

Unknowns::Unknowns(Operation *around, const llvm::StringSet<> &taken) : taken(taken) {
  if (auto symbols = around->getAttrOfType<SymbolsAttr>(kSymbolsAttr))
    declared = symbols.getSymbols().vec();
}

void Unknowns::startAttempt() {
  sizes.clear();
  unknownOfSymbol.clear();
  bounds = declared;
  known = Ranges(bounds);
  nextName = 0;
  learned = false;
}

Unknowns::Size Unknowns::add(Value host, unsigned axis) {
  unsigned number = numbers.try_emplace({host, axis}, numbers.size()).first->second;
  if (auto solution = solutions.find(number); solution != solutions.end()) {
    Expr size = solution->second.substitute([&](const Atom &atom) -> std::optional<Expr> {
      auto found = atom.kind == Atom::Kind::Variable ? sizes.find(atom.id) : sizes.end();
      return found == sizes.end() ? std::nullopt : std::optional(found->second);
    });
    if (!size.hasVariables())
      return {sizes[number] = known.simplify(size), false};
  }
  std::string name = "s" + std::to_string(nextName++);
  while (taken.contains(name))
    name = "s" + std::to_string(nextName++);
  // No axis is longer than the address space. That decides a slice's `min(size, INT64_MAX)`.
  constexpr int64_t kLongestAxis = int64_t{1} << 48;
  bounds.push_back({name, 0, kLongestAxis});
  known = Ranges(bounds);
  unknownOfSymbol[name] = number;
  return {sizes[number] = Expr::symbol(name), true};
}

Expr Unknowns::resolve(const Expr &expr) const {
  return expr.substitute([&](const Atom &atom) -> std::optional<Expr> {
    if (auto own = unknownOfSymbol.find(atom.name); own != unknownOfSymbol.end())
      return resolve(Expr::variable(own->second));
    auto found = atom.kind == Atom::Kind::Variable ? solutions.find(atom.id) : solutions.end();
    return found == solutions.end() ? std::nullopt : std::optional(resolve(found->second));
  });
}

void Unknowns::equate(const Expr &a, const Expr &b) {
  Expr difference = resolve(a - b);
  std::optional<unsigned> latest;
  bool hasOthersSymbols = false;
  difference.walk([&](const Atom &atom) {
    hasOthersSymbols |= atom.kind == Atom::Kind::Symbol;
    if (atom.kind == Atom::Kind::Variable)
      latest = std::max(latest.value_or(0), atom.id);
  });
  if (!latest || hasOthersSymbols)
    return;
  std::optional<Expr> factor = difference.strideAlong(*latest);
  if (!factor || !factor->asConstant())
    return;
  std::optional<Expr> reduced = exactQuotient(difference, *factor);
  if (!reduced)
    return;
  Expr solution = Expr::variable(*latest) - *reduced;
  if (solution.overflowed() || solution.asConstant().value_or(0) < 0)
    return;
  solutions[*latest] = solution;
  learned = true;
}

} // namespace fusec::importing
