// What one import takes for granted about symbolic sizes.
//
// An op's meaning may depend on a size: `[n] + [m]` broadcasts only if one of them is 1. Each such
// question is proved if it can be. Otherwise it gets the usual answer, or the example's, and a
// `fuse.require` records that. An answer is remembered: after `n == m`, `m` is spelled `n`.
//
// A call that breaks an assumption about the sizes of its inputs has the model imported again. That
// cannot be done for a symbol that comes from data, so nothing is ever guessed about one.
#pragma once

#include "dialects/expr/SizeSolver.h"
#include "dialects/fuse/GraphBuilder.h"
#include "runtime/support/Error.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace fusec::onnx {

/// A node breaks ONNX's rules, always or for the example's sizes. The importer adds the remedy.
class InvalidNode : public Error {
public:
  using Error::Error;
};

/// Something that the import must know comes from data, or changes from step to step of a loop.
class DependsOnData : public Error {
public:
  using Error::Error;
};

/// A node asks a question that only data can answer. It is then imported for each answer.
struct Undecided {
  Condition condition;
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
  /// Gives the one that has this index the other answer. Returns the index that it replaces.
  std::optional<unsigned> overrule(std::optional<unsigned> index) {
    return std::exchange(overruled, index);
  }
  /// For an attempt that is given up, so that the next counts its guesses alike.
  void rewindGuesses(unsigned count) { guesses = count; }

  /// What holds at one place of the model.
  struct Knowledge {
    /// In the order of their declaration.
    std::vector<SymbolBounds> symbols;
    Ranges ranges;
    SizeSolver solver;
    /// Expressions that are not negative.
    std::vector<Expr> facts;
  };
  const Knowledge &knowledge() const { return now; }
  void restore(Knowledge earlier) { now = std::move(earlier); }

  struct Assumed {
    Condition condition;
    std::string message;
  };
  /// All that was assumed of the inputs' sizes, in any region or attempt.
  llvm::ArrayRef<Assumed> history() const { return assumedOfInputs; }

  /// A size of an input. Every symbol has an `example` value, or none has.
  Expr declare(const std::string &name, std::optional<int64_t> example);
  /// A symbol that an op will bind while the model runs. Its name gets a number if it is taken.
  Expr declareFromData(SymbolBounds wanted);
  /// Whether it has such a symbol, in its plainest spelling.
  bool isFromData(const Expr &expr) const;
  bool isFromData(const Condition &condition) const;
  /// Whether the example has given the symbol another value already.
  bool conflicts(const std::string &name, int64_t value) const;
  /// "batch = 1, seq = 600", or nothing without an example.
  std::string describeExample() const;

  /// The plainest spelling, given all that is assumed so far.
  Expr simplify(const Expr &expr) const;
  Exprs simplify(llvm::ArrayRef<Expr> exprs) const;
  const Ranges &ranges() const { return now.ranges; }
  /// The least and greatest value of `index` over a tensor of these sizes.
  Ranges::Interval interval(const Expr &index, llvm::ArrayRef<Expr> sizes) const;

  /// The answer, if it follows from what is assumed so far.
  std::optional<bool> known(const Condition &condition) const;
  /// The answer, assuming one if need be. Without `usually`, sizes are taken to be unequal and
  /// moderate. Nothing if it depends on data.
  std::optional<bool> tryDecide(const Condition &condition,
                                std::optional<bool> usually = std::nullopt);
  /// The same, but throws Undecided in that case.
  bool decide(const Condition &condition, std::optional<bool> usually = std::nullopt);
  /// Whether `demand` would succeed. Assumes nothing.
  bool allows(const Condition &condition) const;
  /// For what the node cannot do without. Throws InvalidNode with `problem` if it is false.
  /// Where it depends on data, that is an error at run time.
  void demand(const Condition &condition, const std::string &problem);
  /// Records a `fuse.require`, and takes it for granted from here on.
  void assume(const Condition &condition, const std::string &message);
  /// The value of a size, assuming one if need be. May throw DependsOnData.
  int64_t fix(const Expr &size);
  /// Demands that two sizes are equal, and gives the plainer one.
  Expr unify(const Expr &a, const Expr &b, const std::string &problem);
  /// The size to which two sizes broadcast.
  Expr broadcast(const Expr &a, const Expr &b, const std::string &problem);
  /// Demands that `size` broadcasts to `target`. Gives 0 where it repeats, and otherwise 1.
  Expr broadcastStep(const Expr &size, const Expr &target, const std::string &problem);

private:
  Condition simplify(const Condition &condition) const;
  bool mayBeOne(const Expr &size) const;
  Expr broadcastEitherWay(const Expr &a, const Expr &b, const std::string &problem);
  bool proves(const Condition &condition) const;
  int64_t likelyValue(const Expr &size) const;
  bool guess(const Condition &condition, std::optional<bool> usually) const;
  bool solve(const Condition &equation);
  void tightenBounds(const Expr &nonNegative);
  SymbolBounds &boundsOf(llvm::StringRef name);

  GraphBuilder &builder;
  Knowledge now;
  llvm::StringMap<int64_t> example;
  llvm::StringSet<> symbolsFromData;
  std::vector<Assumed> assumedOfInputs;
  unsigned guesses = 0;
  bool hasInventedSize = false;
  std::optional<unsigned> overruled;
};

} // namespace fusec::onnx
