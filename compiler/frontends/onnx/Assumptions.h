// What one import takes for granted about symbolic sizes.
//
// An op's meaning may depend on a size: `[n] + [m]` broadcasts only if one of them is 1. Each such
// question is proved if it can be. Otherwise it gets the usual answer, or the example's, and a
// `fuse.require` records that. An answer is remembered: after `n == m`, `m` is spelled `n`.
#pragma once

#include "dialects/expr/SizeSolver.h"
#include "dialects/fuse/GraphBuilder.h"
#include "runtime/support/Error.h"

#include "llvm/ADT/StringMap.h"

#include <optional>
#include <string>
#include <vector>

namespace fusec::onnx {

/// A node breaks ONNX's rules, always or for the example's sizes. The importer adds the remedy.
class InvalidNode : public Error {
public:
  using Error::Error;
};

template <typename... Args>
[[noreturn]] void invalid(fmt::format_string<Args...> format, Args &&...args) {
  throw InvalidNode(fmt::format(format, std::forward<Args>(args)...));
}

inline Condition equal(const Expr &a, const Expr &b) { return {a, Condition::Relation::Equal, b}; }
inline Condition less(const Expr &a, const Expr &b) { return {a, Condition::Relation::Less, b}; }
inline Condition atMost(const Expr &a, const Expr &b) {
  return {a, Condition::Relation::LessOrEqual, b};
}

class Assumptions {
public:
  /// Requirements go where `builder` inserts, and name the node at its location.
  explicit Assumptions(GraphBuilder &builder) : builder(builder) {}

  /// How many questions got the usual answer, for want of an example.
  unsigned guessCount() const { return guesses; }
  /// Whether a size had to be fixed, and got a value that no example gave it.
  bool inventedSize() const { return hasInventedSize; }
  /// Gives the one that has this index the other answer.
  void overrule(unsigned index) { overruled = index; }

  /// A size of an input. Every symbol has an `example` value, or none has.
  Expr declare(const std::string &name, std::optional<int64_t> example);
  /// Whether the example has given the symbol another value already.
  bool conflicts(const std::string &name, int64_t value) const;
  /// "batch = 1, seq = 600", or nothing without an example.
  std::string describeExample() const;

  /// The plainest spelling, given all that is assumed so far.
  Expr simplify(const Expr &expr) const;
  Exprs simplify(llvm::ArrayRef<Expr> exprs) const;
  /// The least and greatest value of `index` over a tensor of these sizes.
  Ranges::Interval interval(const Expr &index, llvm::ArrayRef<Expr> sizes) const;

  /// The answer, if it follows from what is assumed so far.
  std::optional<bool> known(const Condition &condition) const;
  /// The answer, assuming one if need be. Without `usually`, sizes are taken to be unequal and
  /// moderate.
  bool decide(const Condition &condition, std::optional<bool> usually = std::nullopt);
  /// Whether `demand` would succeed. Assumes nothing.
  bool allows(const Condition &condition) const;
  /// For what the node cannot do without. Throws InvalidNode with `problem` if it is false.
  void demand(const Condition &condition, const std::string &problem);
  /// The value of a size, assuming one if need be.
  int64_t fix(const Expr &size);
  /// Demands that two sizes are equal, and gives the plainer one.
  Expr unify(const Expr &a, const Expr &b, const std::string &problem);
  /// The size to which two sizes broadcast.
  Expr broadcast(const Expr &a, const Expr &b, const std::string &problem);
  /// How many of `start`, `start + step`, ... come before `end`.
  Expr countSteps(const Expr &start, const Expr &end, const Expr &step);

private:
  Condition simplify(const Condition &condition) const;
  bool proves(const Condition &condition) const;
  int64_t likelyValue(const Expr &size) const;
  bool guess(const Condition &condition, std::optional<bool> usually) const;
  void assume(const Condition &condition, const std::string &message);
  bool solve(const Condition &equation);
  void tightenBounds(const Expr &nonNegative);
  SymbolBounds &boundsOf(llvm::StringRef name);

  GraphBuilder &builder;
  /// In the order of their declaration.
  std::vector<SymbolBounds> symbols;
  Ranges ranges;
  llvm::StringMap<int64_t> example;
  SizeSolver solver;
  /// Expressions that are not negative.
  std::vector<Expr> facts;
  unsigned guesses = 0;
  bool hasInventedSize = false;
  std::optional<unsigned> overruled;
};

} // namespace fusec::onnx
