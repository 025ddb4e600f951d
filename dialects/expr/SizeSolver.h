// Solves equations between sizes, one unknown at a time.
//
//   With the unknowns a, b and c, `a == b + 2` and then `2*c == 4*b` resolve c to `2*a - 4`.
//
// The solver does the algebra. Its callers say which solutions they accept, since that depends on
// what their input promises.
#pragma once

#include "dialects/expr/Expr.h"

#include "llvm/ADT/StringMap.h"

namespace fusec {

class SizeSolver {
public:
  /// A new unknown without a name. It is a variable, which sizes otherwise never hold.
  Expr fresh();
  /// Makes a symbol an unknown, unless it is one already. Other symbols are never solved for.
  Expr declare(llvm::StringRef symbol);

  /// The equation, rearranged as `factor * unknown == factor * value`.
  struct Solution {
    Expr unknown;
    /// Uses neither `unknown` nor an unknown that is solved.
    Expr value;
    /// Positive.
    int64_t factor;
  };
  using Filter = llvm::function_ref<bool(const Solution &)>;

  /// Solves `a == b` for one unknown, and says whether it did. The latest unknown is tried first,
  /// so that sizes keep the names of the first inputs. An equation that is not solved is forgotten.
  bool equate(const Expr &a, const Expr &b, Filter accepts = nullptr);
  /// `size` without any unknown that is solved.
  Expr resolve(const Expr &size) const;

private:
  struct Unknown {
    Expr expr;
    /// `resolve` keeps it up to date, so that no chain of solutions is followed twice.
    mutable std::optional<Expr> solution;
  };
  std::optional<size_t> positionOf(const Atom &atom) const;

  /// In the order of their making.
  std::vector<Unknown> unknowns;
  std::vector<size_t> positionOfVariable;
  llvm::StringMap<size_t> positionOfSymbol;
};

} // namespace fusec
