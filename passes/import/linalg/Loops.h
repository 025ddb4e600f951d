#pragma once

#include "passes/import/linalg/Importer.h"

namespace fusec::importing {

/// Translates scalar code that runs at every point of a loop nest into ops on whole tensors.
/// Each value gets only the axes that change it, which is what tells a matmul from a plain sum.
class Loops {
public:
  Loops(Importer &b, llvm::ArrayRef<Expr> extents);

  /// Whether this op, if it is given tensors, maps them element by element.
  static bool mapsScalars(mlir::Operation *op);
  void translate(mlir::Operation *op);
  /// All but the terminator, whose operands it returns.
  mlir::ValueRange translate(mlir::Block &body);
  Element operator[](mlir::Value host);
  void define(mlir::Value host, const Element &element) { elements[host] = element; }

  /// `result`, made to depend on the body's assertions so that they run.
  Element afterAssertions(Element result, LoopSet reduced);

  Element constant(mlir::TypedAttr value);
  /// An `i64`.
  Element index(const Expr &expr);
  /// The results of a map of the loops, or of other `operands`.
  Exprs apply(mlir::AffineMap map, llvm::ArrayRef<Expr> operands) const;
  /// The index must be within the tensor.
  Element read(mlir::Value tensor, llvm::ArrayRef<Expr> at);
  /// The index is checked when it runs, unless it is provably within the tensor.
  Element gather(mlir::Value tensor, llvm::ArrayRef<Element> at);

  /// An `arith` or `math` op. `leading` comes before the operands.
  template <typename Op, typename... Leading>
  Element binary(const Element &lhs, const Element &rhs, Leading... leading) {
    LoopSet loops = lhs.loops | rhs.loops;
    mlir::Value first = spread(lhs, loops);
    return {b.make<Op>(leading..., first, spread(rhs, loops)), loops};
  }
  Element combine(Combiner combiner, const Element &lhs, const Element &rhs);
  Element select(const Element &condition, const Element &yes, const Element &no);
  Element resize(const Element &integer, mlir::Type to, bool isUnsigned = false);
  Element reduce(Combiner combiner, const Element &terms, LoopSet reduced);

  /// With an axis for each of `loops`, which include its own.
  mlir::Value spread(const Element &element, LoopSet loops);
  /// With an axis for every loop.
  mlir::Value toTensor(const Element &element);
  /// With an axis for each entry of `at`, which is a loop's variable, or 0 for an axis of size 1.
  mlir::Value toTensor(const Element &element, llvm::ArrayRef<Expr> at);

  static LoopSet loopsOf(llvm::ArrayRef<Expr> exprs);
  static llvm::SmallVector<unsigned> members(LoopSet loops);
  Exprs extentsOf(LoopSet loops) const;
  Ranges ranges() const { return b.ranges().over(extents); }

  Importer &b;
  const Exprs extents;

private:
  /// For each loop, its axis in a tensor over `loops`.
  Exprs renumbering(LoopSet loops) const;
  Element withKnown(Element element, const Known &known);
  void translateArithmetic(mlir::Operation *op, mlir::OperationName name);
  void translateAffine(mlir::Operation *op);
  void translateBranch(mlir::Operation *op);
  void translateAssertion(mlir::Operation *op);
  bool isCheckedByGather(mlir::Value condition, mlir::Block &body);

  llvm::DenseMap<mlir::Value, Element> elements;
  llvm::SmallVector<Element, 0> assertions;
};

} // namespace fusec::importing
