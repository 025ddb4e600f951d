#pragma once

#include "dialects/expr/Expr.h"
#include "runtime/plan/Plan.h"

#include <map>
#include <string>
#include <tuple>
#include <vector>

namespace fusec {

/// Turns size expressions into the plan's straight-line arithmetic, each distinct step once.
class SizeTable {
public:
  using Symbols = std::map<std::string, SizeId, std::less<>>;

  explicit SizeTable(std::vector<SizeOp> &ops) : ops(ops) {}

  SizeId add(SizeOp::Kind kind, int64_t a, int64_t b = 0);
  /// Throws Error if the expression overflowed, or has a symbol that `solve` has not found.
  SizeId of(const Expr &expr);

  /// If `expr` is `c * symbol + rest`, where only that symbol is still unknown, defines the symbol
  /// so that `expr` has the value of `actual`.
  bool solve(const Expr &expr, const SizeOp &actual);
  /// Does nothing if the symbol is known.
  void define(llvm::StringRef symbol, SizeId value);
  bool knows(llvm::StringRef symbol) const { return known.contains(std::string_view(symbol)); }
  bool knowsAllOf(const Expr &expr) const;
  /// Whether it depends on an Assigned size.
  bool isLate(SizeId id) const { return late[id]; }

  /// Closing a scope forgets the symbols that were defined since it was opened.
  size_t openScope() const { return definitions.size(); }
  void closeScope(size_t scope);
  /// Those of closed scopes too.
  const Symbols &symbols() const { return all; }

private:
  SizeId ofAtom(const Atom &atom);

  std::vector<SizeOp> &ops;
  std::map<std::tuple<SizeOp::Kind, int64_t, int64_t>, SizeId> ids;
  std::vector<bool> late;
  Symbols known;
  Symbols all;
  std::vector<std::string> definitions;
};

} // namespace fusec
