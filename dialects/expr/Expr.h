// Sizes and indices as polynomials with floor division, mod, min and max.
//
// AffineMap cannot multiply two unknowns, so it simplifies neither `(i*s + j) floordiv s` nor
// `(i floordiv s)*s + i mod s`: every reshape in a transformer.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/raw_ostream.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace fusec {

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

/// A non-zero coefficient times a sorted, non-empty list of atoms.
struct Term {
  int64_t coefficient;
  llvm::SmallVector<AtomRef, 2> factors;
};

/// An immutable integer expression in normal form, so `==` sees through reordering and expansion.
/// Its leaves are symbols (sizes, never negative, fixed for a call) and variables (loop indices).
///
/// A divisor is taken to be positive. It is zero only for an empty tensor, whose indices are never
/// used; evaluation then gives 0.
class Expr {
public:
  Expr(int64_t value = 0) : offset(value) {}
  /// `terms` need not be sorted or distinct.
  Expr(std::vector<Term> terms, int64_t constant);
  explicit Expr(AtomRef atom);
  static Expr symbol(llvm::StringRef name);
  static Expr variable(unsigned id);

  llvm::ArrayRef<Term> terms() const;
  int64_t constantTerm() const { return offset; }

  std::optional<int64_t> asConstant() const;
  /// The atom that this expression is, or null.
  const Atom *asAtom() const;
  std::optional<unsigned> asVariable() const;
  std::optional<llvm::StringRef> asSymbol() const;

  /// Whether a coefficient left 64 bits on the way here. Such an expression has no value.
  bool overflowed() const;
  bool hasVariables() const;
  bool uses(unsigned variable) const;
  /// Visits every atom, operands first.
  void walk(llvm::function_ref<void(const Atom &)> visit) const;
  /// A count of atoms and terms, by which the simplifier picks among equal forms.
  unsigned complexity() const;

  /// Replaces the leaves for which `replace` gives an expression.
  Expr substitute(llvm::function_ref<std::optional<Expr>(const Atom &)> replace) const;
  /// Replaces variable `i` by `values[i]`.
  Expr compose(llvm::ArrayRef<Expr> values) const;
  Expr replaceVariable(unsigned variable, const Expr &value) const;
  /// Rebuilds the sum of products from a new value for each atom at the top level.
  Expr mapAtoms(llvm::function_ref<Expr(const AtomRef &)> map) const;

  /// `c` such that this is `c * variable + rest`, where neither uses the variable.
  std::optional<Expr> strideAlong(unsigned variable) const;

  /// Arithmetic wraps. `leaf` gives the value of each symbol and variable.
  int64_t evaluate(llvm::function_ref<int64_t(const Atom &)> leaf) const;

  /// As the IR spells it, with variables `d0`, `d1`, ...
  std::string str() const;

private:
  std::shared_ptr<const std::vector<Term>> sum;
  int64_t offset = 0;
};

struct Atom {
  enum class Kind : uint8_t { Variable, Symbol, FloorDiv, Mod, Min, Max, Overflow };
  Kind kind;
  unsigned id = 0;
  std::string name;
  Expr lhs;
  Expr rhs;

  bool isBinary() const { return kind >= Kind::FloorDiv && kind <= Kind::Max; }
};

Expr operator+(const Expr &a, const Expr &b);
Expr operator-(const Expr &a, const Expr &b);
Expr operator-(const Expr &a);
Expr operator*(const Expr &a, const Expr &b);
Expr floorDiv(const Expr &a, const Expr &b);
Expr ceilDiv(const Expr &a, const Expr &b);
Expr mod(const Expr &a, const Expr &b);
Expr min(const Expr &a, const Expr &b);
Expr max(const Expr &a, const Expr &b);
/// One of the four binary atoms, by kind.
Expr combine(Atom::Kind kind, const Expr &a, const Expr &b);
/// `a / b`, where polynomial division leaves nothing over.
std::optional<Expr> exactQuotient(const Expr &a, const Expr &b);

/// A total order that is the same in every run.
int compare(const Expr &a, const Expr &b);
int compare(const Atom &a, const Atom &b);
inline bool operator==(const Expr &a, const Expr &b) { return compare(a, b) == 0; }
struct ExprLess {
  bool operator()(const Expr &a, const Expr &b) const { return compare(a, b) < 0; }
};
llvm::hash_code hash_value(const Expr &expr); // NOLINT(readability-identifier-naming)
llvm::raw_ostream &operator<<(llvm::raw_ostream &os, const Expr &expr);

/// The size of each axis of a tensor, or an index into one.
using Exprs = llvm::SmallVector<Expr, 4>;

Expr product(llvm::ArrayRef<Expr> sizes);
/// The variables `0 .. rank - 1`.
Exprs identityIndex(size_t rank);
/// The row-major offset of `index`: (i, j) in [m, n] is `i*n + j`.
Expr linearize(llvm::ArrayRef<Expr> index, llvm::ArrayRef<Expr> sizes);
/// The inverse: k in [m, n] is `(k floordiv n, k mod n)`.
Exprs delinearize(const Expr &offset, llvm::ArrayRef<Expr> sizes);
/// "[batch, 384]".
std::string toString(llvm::ArrayRef<Expr> exprs);

/// A comparison of two sizes.
struct Condition {
  enum class Relation : uint8_t { Equal, NotEqual, Less, LessOrEqual };
  Expr lhs;
  Relation relation = Relation::Equal;
  Expr rhs;

  /// An expression that is not negative exactly when the condition holds.
  Expr margin() const;
  Condition negated() const;
  /// "n <= 512".
  std::string str() const;
  bool operator==(const Condition &) const = default;
};
llvm::hash_code hash_value(const Condition &condition); // NOLINT(readability-identifier-naming)

} // namespace fusec
