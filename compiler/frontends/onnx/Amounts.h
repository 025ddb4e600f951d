// The integers that decide sizes, whether they follow from shapes or from data.
//
// An op states its rule once, in arithmetic on amounts. Where they follow from shapes, that gives
// an expression. Where one is data, it gives tensor ops, whose result the plan reads:
//
//   Range(0, %v, 1)    %c = arith.maxsi %v, %zero
//                      fuse.read_sizes ["count"] = %c
//                      %r = fuse.iota (i) -> (i) : tensor<?xi64, #fuse.sizes<count>>
//
// Nothing is guessed about data, so no value causes another compile.
#pragma once

#include "compiler/frontends/onnx/NodeImporter.h"

namespace fusec::onnx {

class Amount {
public:
  Amount(int64_t number) : expr(number) {}
  Amount(const Expr &expr) : expr(expr) {}
  /// `scalar` is an i64 of rank 0.
  Amount(NodeImporter &n, mlir::Value scalar) : importer(&n), value(scalar) {}

  /// Null for data.
  const Expr *known() const { return value ? nullptr : &expr; }
  bool is(const Expr &other) const { return !value && expr == other; }
  /// As an i64 of rank 0.
  mlir::Value scalar(NodeImporter &n) const { return value ? value : n.iota({}, expr); }

  Amount operator+(const Amount &other) const;
  Amount operator-(const Amount &other) const;
  Amount operator*(const Amount &other) const;
  Amount operator-() const { return Amount(0) - *this; }

private:
  template <typename Op>
  Amount withData(const Amount &other) const;

  Expr expr;
  NodeImporter *importer = nullptr;
  mlir::Value value;
};
using Amounts = llvm::SmallVector<Amount, 4>;

// Sizes of the model's inputs keep their expressions plain by a guess, which `usuallyFirst` guides.
Amount least(NodeImporter &n, const Amount &a, const Amount &b, bool usuallyFirst = true);
Amount greatest(NodeImporter &n, const Amount &a, const Amount &b, bool usuallyFirst = true);
/// `a < b ? yes : no`
Amount ifLess(NodeImporter &n, const Amount &a, const Amount &b, const Amount &yes,
              const Amount &no);
/// Rounds up. A divisor of 0 counts as 1.
Amount ceilQuotient(NodeImporter &n, const Amount &dividend, const Amount &divisor);
/// How many of `start`, `start + step`, ... come before `end`.
Amount countSteps(NodeImporter &n, const Amount &start, const Amount &end, const Amount &step);

/// One element of a tensor of static sizes, with rank 0. It is computed from no more than it needs,
/// so it may be known although its neighbours are data.
mlir::Value elementAt(NodeImporter &n, mlir::Value tensor, int64_t position);
/// The one element of an operand of any type, cast to an integer.
Amount amountOf(NodeImporter &n, const Operand &operand);
/// How many elements an input has that is a list.
int64_t listLength(NodeImporter &n, size_t index);
Amounts amountsInput(NodeImporter &n, size_t index);
/// The same for a list that was the attribute `name` until opset `since`.
Amounts requiredAmounts(NodeImporter &n, llvm::StringRef name, size_t index, int64_t since);

/// Gives each amount that is data a symbol, or the one that it already has. It is an error at run
/// time if one of those is negative or exceeds `most`.
Exprs readSizes(NodeImporter &n, llvm::ArrayRef<Amount> amounts, llvm::StringRef name,
                const std::optional<Expr> &most = std::nullopt);
/// The same for amounts of either sign.
Exprs readOffsets(NodeImporter &n, llvm::ArrayRef<Amount> amounts, llvm::StringRef name);
/// Fails with `problem` unless the amount is positive: now, or for data when the model runs.
void demandPositive(NodeImporter &n, const Amount &amount, const std::string &problem);

} // namespace fusec::onnx
