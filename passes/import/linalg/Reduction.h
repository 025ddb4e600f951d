#pragma once

#include "passes/import/linalg/Loops.h"

namespace fusec::importing {

/// The body of a structured op in which several points update one element of the results.
class Reduction {
public:
  /// The last arguments of `body` are the running results, which start as `initial`. The others
  /// are defined in `loops`. Translates the ops that need no running result.
  Reduction(Loops &loops, mlir::Block &body, LoopSet reduced, llvm::ArrayRef<Element> initial);

  Element result(unsigned number);

  /// The factors, if the result is a sum of their products.
  std::optional<std::pair<mlir::Value, mlir::Value>> factors(unsigned number) const;
  /// Joins the combination of all terms to the value that the result starts from.
  Element withInitial(unsigned number, Combiner combiner, const Element &total);

  bool isRunning(mlir::Value value) const { return running.contains(value); }
  mlir::Value accumulator(unsigned number) const {
    return body.getArguments().take_back(initial.size())[number];
  }
  mlir::Value update(unsigned number) const { return body.getTerminator()->getOperand(number); }

  Loops &loops;
  mlir::Block &body;
  const LoopSet reduced;
  const llvm::SmallVector<Element> initial;

private:
  std::optional<Element> termOf(mlir::Value update, mlir::Value accumulator, Combiner combiner);
  std::optional<Element> contract(Element lhs, Element rhs);

  /// The accumulators, and what depends on them.
  llvm::DenseSet<mlir::Value> running;
};

/// The result, if it is the greatest or least of the terms, or the index that goes with that.
std::optional<Element> findExtreme(Reduction &reduction, unsigned number);

/// The sum of `image[imageAt] * filter[filterAt]` as the composite "conv", if it is one.
std::optional<Element> convolve(Loops &loops, LoopSet reduced, mlir::Value image,
                                llvm::ArrayRef<Expr> imageAt, mlir::Value filter,
                                llvm::ArrayRef<Expr> filterAt);

} // namespace fusec::importing
