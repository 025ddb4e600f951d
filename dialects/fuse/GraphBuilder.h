#pragma once

#include "dialects/fuse/Fuse.h"

#include "mlir/IR/Builders.h"

namespace fusec {

/// Builds graph ops and works out their types. Arguments must be valid: front ends check them
/// first.
class GraphBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Inserts before `op`, at its location.
  explicit GraphBuilder(mlir::Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  /// An `arith` or `math` op: `make<arith::AddFOp>(a, b)`. Never folds.
  template <typename Op, typename... Args>
  mlir::Value make(Args &&...args) {
    return Op::create(*this, std::forward<Args>(args)...);
  }

  /// A rank-0 constant, broadcast to `sizes`.
  mlir::Value constant(mlir::TypedAttr scalar, llvm::ArrayRef<Expr> sizes = {});
  /// A constant with the sizes and type of `like`, float or integer.
  mlir::Value constantLike(mlir::Value like, double value);
  /// `expr` at every index; its variables are the axes.
  mlir::Value iota(llvm::ArrayRef<Expr> sizes, const Expr &expr);

  /// `result[i] = source[map(i)]`, where the variables of `map` are the result's axes.
  mlir::Value view(mlir::Value source, llvm::ArrayRef<Expr> sizes, llvm::ArrayRef<Expr> map);
  /// Aligns the last axes. An axis of constant size 1 repeats; the others must equal `sizes` at run
  /// time, even if they are spelled otherwise.
  mlir::Value broadcast(mlir::Value source, llvm::ArrayRef<Expr> sizes);
  /// Axis `i` of the result is axis `order[i]` of the source.
  mlir::Value transpose(mlir::Value source, llvm::ArrayRef<int64_t> order);
  mlir::Value reshape(mlir::Value source, llvm::ArrayRef<Expr> sizes);
  mlir::Value slice(mlir::Value source, int64_t axis, const Expr &start, const Expr &size,
                    int64_t step = 1);

  /// `axes` are sorted and not negative. With `keepAxes` they stay, with size 1.
  mlir::Value reduce(Combiner combiner, mlir::Value input, llvm::ArrayRef<int64_t> axes,
                     bool keepAxes = false);
  mlir::Value scan(Combiner combiner, mlir::Value input, int64_t axis) {
    return make<ScanOp>(input.getType(), combiner, input, axis);
  }
  /// The first `count` positions along `axis`, in order of their elements.
  mlir::Value sort(mlir::Value input, int64_t axis, const Expr &count, bool descending,
                   bool isUnsigned = false);
  mlir::Value contract(llvm::StringRef equation, mlir::Value lhs, mlir::Value rhs);
  mlir::Value concat(int64_t axis, mlir::ValueRange inputs);
  mlir::Value gather(mlir::Value source, mlir::ValueRange indices, bool wrap);
  /// Without a combiner, the last update of an element wins.
  mlir::Value scatter(mlir::Value dest, mlir::ValueRange indices, mlir::Value updates, bool wrap,
                      std::optional<Combiner> combiner = {});
  /// A composite with one result.
  mlir::Value composite(llvm::StringRef name, mlir::ValueRange inputs, mlir::Type result,
                        llvm::ArrayRef<mlir::NamedAttribute> options = {});

  /// Converts elements as C does: to `i1` means "is not zero", and `i1` counts as 0 or 1.
  mlir::Value convert(mlir::Value value, mlir::Type element, bool fromUnsigned = false,
                      bool toUnsigned = false);
  /// f16 and bf16 as f32, in which composites compute. Other types are unchanged.
  mlir::Value widen(mlir::Value value);

  void require(const Condition &condition, const llvm::Twine &message);
};

/// The `arith` op by which a combiner joins two scalars, vectors or tensors.
mlir::Value createCombine(mlir::ImplicitLocOpBuilder &builder, Combiner combiner, mlir::Value lhs,
                          mlir::Value rhs);
/// A scalar or a vector as a float type of another width, or as a wider integer.
mlir::Value createConvert(mlir::ImplicitLocOpBuilder &builder, mlir::Value value, mlir::Type type,
                          bool zeroExtends = false);
/// What reducing nothing gives.
mlir::TypedAttr identityOf(Combiner combiner, mlir::Type element);
/// What leaves every value as it is. For a float sum that is -0.
mlir::TypedAttr neutralOf(Combiner combiner, mlir::Type element);

} // namespace fusec
