// What the formula of a composite works with: checked operands and options, and a builder.
#pragma once

#include "dialects/fuse/GraphBuilder.h"
#include "passes/composites/MinorAxis.h"

#include "llvm/ADT/StringSet.h"

#include <optional>

namespace fusec::composites {

using Axes = llvm::SmallVector<int64_t, 4>;
using Values = llvm::SmallVector<mlir::Value, 3>;

/// Builds in front of one composite. Accessors throw Error on misuse, which the pass reports.
class Expansion : public GraphBuilder {
public:
  Expansion(CompositeOp op, MinorAxes &minorAxes, bool mayUseWinograd)
      : GraphBuilder(op.getOperation()), minorAxes(minorAxes), mayUseWinograd(mayUseWinograd),
        op(op) {}

  size_t operandCount() { return op.getNumOperands(); }
  size_t resultCount() { return op.getNumResults(); }
  mlir::Value operand(size_t index) { return op.getOperand(index); }
  /// Only to see how it is used.
  mlir::Value result(size_t index) { return op.getResult(index); }
  /// Any operand but the first, broadcast to the first one's sizes. Both have one element type.
  mlir::Value alignedOperand(size_t index);
  /// A float operand in the type that formulas compute in: f32, or f64 if the first operand is.
  mlir::Value widened(size_t index);
  /// The same, for one that must broadcast to the first operand's sizes.
  mlir::Value wideOperandAsGiven(size_t index);
  /// The same, broadcast to the first operand's sizes.
  mlir::Value wideOperand(size_t index);
  /// Refuses an operand that lacks these sizes, or that does not broadcast to them.
  void checkHasSizes(size_t index, llvm::ArrayRef<Expr> sizes);
  void checkBroadcasts(size_t index, llvm::ArrayRef<Expr> sizes);
  /// Rounds to the element type of the first operand.
  mlir::Value narrow(mlir::Value value) { return convert(value, elementTypeOf(operand(0))); }

  bool hasOption(llvm::StringRef name) { return static_cast<bool>(option(name)); }
  /// The option `axes`, or `axis`, of the first operand.
  Axes axes();
  int64_t axis();
  double number(llvm::StringRef name, std::optional<double> fallback = std::nullopt);
  bool flag(llvm::StringRef name);
  /// One of `choices`, by default the first.
  llvm::StringRef choice(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> choices);
  /// An integer, or a `#fuse.sizes` with one entry.
  std::optional<Expr> size(llvm::StringRef name);
  /// A size, which may be negative, for each of `given` axes; by default those of the first
  /// operand.
  Exprs sizePerAxis(llvm::StringRef name, std::optional<size_t> given = std::nullopt);
  /// Positive integers, by default 1.
  int64_t count(llvm::StringRef name);
  Axes countPerAxis(llvm::StringRef name, size_t rank);
  /// The same, where a `#fuse.sizes` may give symbolic ones.
  Exprs symbolicCountPerAxis(llvm::StringRef name, size_t rank);
  /// Refuses an option that the formula did not ask for: it would be a misspelling.
  void checkOptionsUsed();

  /// Refuses sizes that break the condition: now if that is certain, and else at each call, where
  /// the message is `subject` and then `problem`.
  void demand(const Condition &condition, llvm::StringRef subject, llvm::StringRef problem);
  /// The formula of another composite.
  Values call(llvm::StringRef name, mlir::ValueRange operands, mlir::TypeRange results,
              llvm::ArrayRef<mlir::NamedAttribute> options = {});

  /// Float arithmetic, where either side may be a number.
  struct Float {
    Float(mlir::Value value) : value(value) {}
    Float(double number) : number(number) {}
    mlir::Value value;
    double number = 0;
  };
  template <typename Op, typename... Leading>
  mlir::Value binary(Float a, Float b, Leading... leading) {
    mlir::Value lhs = a.value ? a.value : constantLike(b.value, a.number);
    return make<Op>(leading..., lhs, b.value ? b.value : constantLike(a.value, b.number));
  }
  mlir::Value add(Float a, Float b) { return binary<mlir::arith::AddFOp>(a, b); }
  mlir::Value subtract(Float a, Float b) { return binary<mlir::arith::SubFOp>(a, b); }
  mlir::Value multiply(Float a, Float b) { return binary<mlir::arith::MulFOp>(a, b); }
  mlir::Value divide(Float a, Float b) { return binary<mlir::arith::DivFOp>(a, b); }
  mlir::Value maximum(Float a, Float b) { return binary<mlir::arith::MaximumFOp>(a, b); }
  mlir::Value minimum(Float a, Float b) { return binary<mlir::arith::MinimumFOp>(a, b); }
  mlir::Value less(Float a, Float b) {
    return binary<mlir::arith::CmpFOp>(a, b, mlir::arith::CmpFPredicate::OLT);
  }
  mlir::Value equal(Float a, Float b) {
    return binary<mlir::arith::CmpFOp>(a, b, mlir::arith::CmpFPredicate::OEQ);
  }
  mlir::Value select(mlir::Value condition, Float a, Float b) {
    return binary<mlir::arith::SelectOp>(a, b, condition);
  }
  /// `value * factor`, without the multiplication by 1.
  mlir::Value scale(mlir::Value value, double factor) {
    return factor == 1 ? value : multiply(value, factor);
  }

  /// A formula may enter its result here.
  MinorAxes &minorAxes;
  const bool mayUseWinograd;

private:
  mlir::Attribute option(llvm::StringRef name);

  CompositeOp op;
  llvm::StringSet<> usedOptions;
};

/// As the composite "pad".
mlir::Value padWith(Expansion &b, mlir::Value x, llvm::ArrayRef<Expr> before,
                    llvm::ArrayRef<Expr> after, mlir::Value fill,
                    llvm::StringRef mode = "constant");

/// As the composite "p_norm", for `x` in the type that formulas compute in.
mlir::Value normAlong(Expansion &b, mlir::Value x, llvm::ArrayRef<int64_t> axes, double p);

/// Replaces `op` by its formula, and gives the results. Throws Error on misuse.
Values expand(CompositeOp op, MinorAxes &minorAxes, bool mayUseWinograd = false);

struct Composite {
  llvm::StringLiteral name;
  size_t leastOperands;
  size_t mostOperands;
  Values (*expand)(Expansion &);
};

llvm::ArrayRef<Composite> elementwiseComposites();
llvm::ArrayRef<Composite> reductionComposites();
llvm::ArrayRef<Composite> convolutionComposites();
llvm::ArrayRef<Composite> layoutComposites();
llvm::ArrayRef<Composite> linearAttentionComposites();
llvm::ArrayRef<Composite> recurrenceComposites();
llvm::ArrayRef<Composite> recurrentComposites();
llvm::ArrayRef<Composite> signalComposites();
llvm::ArrayRef<Composite> maskComposites();
llvm::ArrayRef<Composite> arithmeticComposites();
llvm::ArrayRef<Composite> attentionComposites();
llvm::ArrayRef<Composite> randomComposites();
llvm::ArrayRef<Composite> poolingComposites();
llvm::ArrayRef<Composite> orderComposites();
llvm::ArrayRef<Composite> quantizationComposites();
llvm::ArrayRef<Composite> lossComposites();

} // namespace fusec::composites
