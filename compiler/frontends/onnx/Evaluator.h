// Works out small tensors at import time, as expressions of the size symbols.
//
// Exported models compute shapes with tensor ops: Shape, Gather, Concat, Where. Each is imported
// like any other op, and this class reads the primitives that result, so no ONNX op has a second,
// symbolic implementation.
#pragma once

#include "compiler/frontends/onnx/Assumptions.h"
#include "passes/import/common/SizeArithmetic.h"
#include "runtime/execution/Executable.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

namespace fusec::onnx {

/// Tensors with more elements are neither evaluated nor written into the IR.
constexpr int64_t kMaxSmallElements = 64;

using importing::Fraction;
using Element = importing::SizeValue;
/// In row-major order.
using Elements = std::vector<Element>;

class Evaluator {
public:
  Evaluator(GraphBuilder &builder, Assumptions &assumptions, const Parameters &parameters)
      : builder(builder), assumptions(assumptions), parameters(parameters) {}

  /// The elements, if they depend on nothing but sizes. Assumes about those what it must, and fixes
  /// them where no expression gives the elements. It does neither to sizes that come from data.
  std::optional<Elements> evaluate(mlir::Value value);
  /// The same, where that needs no assumption.
  std::optional<Elements> peek(mlir::Value value) { return run(value, false); }
  /// An equal value, written as constants and iotas if that needs no assumption.
  mlir::Value settle(mlir::Value value);
  /// An integer tensor as one expression of its index, if it is seen to be one.
  std::optional<Expr> formula(mlir::Value value);
  /// Records elements that were found in another way.
  void remember(mlir::Value value, Elements elements);

  /// What is found in a region rests on what is assumed there, so it is forgotten afterwards.
  struct Mark {
    size_t evaluated;
    size_t unsettled;
  };
  Mark mark() const { return {evaluated.size(), unsettled.size()}; }
  void forgetSince(const Mark &mark);

private:
  std::optional<Elements> run(mlir::Value value, bool mayAssume);
  std::optional<Expr> formula(mlir::Value value, unsigned depth);

  GraphBuilder &builder;
  Assumptions &assumptions;
  const Parameters &parameters;
  llvm::MapVector<mlir::Value, Elements> evaluated;
  /// What could not be evaluated without an assumption.
  llvm::SetVector<mlir::Value> unsettled;
};

/// Whether to go on computing with `expr`. Squaring a sum of sizes again and again has no end.
inline bool isTractable(const Expr &expr) { return !expr.overflowed() && expr.complexity() <= 256; }

/// `first + step * i` over a tensor of these static sizes, if that is what `at(i)` gives.
std::optional<Expr> findProgression(llvm::ArrayRef<Expr> sizes,
                                    llvm::function_ref<Expr(int64_t)> at);

/// `value`, and all that it is computed from.
llvm::SetVector<mlir::Value> ancestorsOf(mlir::Value value);
/// The inputs of the model, and the state of the loops around it, on whose data `value` depends.
llvm::SmallVector<mlir::BlockArgument> dataSources(mlir::Value value);

/// Fixes the sizes on which `value` depends, and runs its ops, whichever they are. Nothing if it
/// depends on data or on control flow, or if a tensor on the way is large.
std::optional<Elements> interpretAtFixedSizes(mlir::Value value, Assumptions &assumptions,
                                              const Parameters &parameters);

} // namespace fusec::onnx
