#pragma once

#include "dialects/expr/Expr.h"

#include <map>
#include <optional>
#include <string>

namespace fusec {

/// A size symbol with its inclusive bounds.
struct SymbolBounds {
  std::string name;
  int64_t lower = 0;
  std::optional<int64_t> upper;
  /// What it stays below, in terms of other symbols.
  std::optional<Expr> limit;

  bool operator==(const SymbolBounds &) const = default;
};
llvm::hash_code hash_value(const SymbolBounds &bounds); // NOLINT(readability-identifier-naming)

/// What is known of symbols and variables, and the reasoning that follows from it. A proof is
/// sound but not complete: "not proved" does not mean false.
class Ranges {
public:
  Ranges() = default;
  /// A symbol that is not listed lies in [0, infinity).
  explicit Ranges(llvm::ArrayRef<SymbolBounds> symbols);

  /// The same symbols, with `0 <= variable i < extents[i]`.
  Ranges over(llvm::ArrayRef<Expr> extents) const;
  /// Adds a variable in [0, extent) and returns its id. The extent uses no variable.
  unsigned addVariable(const Expr &extent);
  const Expr &extent(unsigned variable) const { return extents[variable]; }
  unsigned variableCount() const { return extents.size(); }
  SymbolBounds bounds(llvm::StringRef symbol) const;
  /// Null if it has none.
  const Expr *limitOf(llvm::StringRef symbol) const;

  bool provesNonNegative(const Expr &expr) const;
  bool proves(const Condition &condition) const;
  /// Whether `0 <= index < size`.
  bool provesWithin(const Expr &index, const Expr &size) const;

  /// With d1 in [0, s): `(d0*s + d1) floordiv s` is `d0`, and `(d0 floordiv s)*s + d0 mod s` too.
  Expr simplify(const Expr &expr) const;
  Exprs simplify(llvm::ArrayRef<Expr> exprs) const;

  /// Inclusive bounds without variables. Exact where each variable occurs once, outside any mod.
  struct Interval {
    Expr lower;
    Expr upper;
  };
  Interval interval(const Expr &expr) const;

  /// The value of a size with every symbol at a typical value within its bounds, for cost models.
  double typical(const Expr &size) const;

private:
  std::shared_ptr<const std::map<std::string, SymbolBounds, std::less<>>> symbols;
  Exprs extents;
};

} // namespace fusec
