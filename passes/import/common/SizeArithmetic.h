// Follows scalar ops on sizes as expressions, with the very results that a kernel would give.
//
// Models compute their shapes with ordinary ops: `(h + 2) / 3`, or `int(floor(float(h) * 0.5))`.
// What those ops mean is written here. What may be assumed to make an expression of them differs
// between front ends, and each says so in a SizePolicy.
#pragma once

#include "dialects/fuse/Fuse.h"

#include <variant>

namespace fusec::importing {

/// What is known of an integer that comes from sizes and loop indices alone.
struct Known {
  /// Its signed value; 0 or 1 for an `i1`. The variables are the loops.
  std::optional<Expr> expr;
  /// For an `i1`, what it tests.
  std::optional<Condition> test;
};

/// A float that depends on sizes, such as `seq / 2`. The denominator is positive.
struct Fraction {
  Expr numerator;
  Expr denominator = 1;

  /// Whether a float that holds the numerator holds this very value, and not just the nearest.
  bool isExact() const { return llvm::isPowerOf2_64(denominator.asConstant().value_or(0)); }
};

/// An integer (read as signed; a bool is 0 or 1), a float, or a float that depends on sizes.
using SizeValue = std::variant<Expr, double, Fraction>;

/// A front end's answers about sizes. Each may be proved, or assumed and then guarded.
class SizePolicy {
public:
  virtual ~SizePolicy() = default;

  virtual Expr simplify(const Expr &expr) = 0;
  /// Either answer serves. Nothing if it stays open.
  virtual std::optional<bool> decide(const Condition &condition) = 0;
  /// What is known of symbols and loops, if an expression may cover both answers to an open
  /// question with min and max. Null if the op is then not to be followed.
  virtual const Ranges *rangesForOpenCases() = 0;

  /// Without each of these, an op is not followed.
  virtual bool isNonNegative(const Expr &value) = 0;
  /// The same for an operand of unsigned arithmetic, where a negative size would be absurd.
  virtual bool isUnsignedOperand(const Expr &value) { return isNonNegative(value); }
  virtual bool isDivisor(const Expr &value) = 0;
  /// Data wraps and expressions do not.
  virtual bool fitsInteger(const Expr &value, unsigned width) = 0;
  virtual bool fitsFloat(const Fraction &value, mlir::FloatType type) = 0;
};

/// One element of the result of an `arith`, `math` or composite op. Nothing if it cannot be had
/// exactly.
std::optional<SizeValue> evaluateOnSizes(mlir::Operation *op, llvm::ArrayRef<SizeValue> operands,
                                         SizePolicy &policy);

/// The part of that which goes from integers to an integer, and can also follow a comparison that
/// stays open. The op has this `name`, and the types and attributes of `op`.
Known evaluateOnIntegers(mlir::Operation *op, mlir::OperationName name,
                         llvm::ArrayRef<Known> operands, SizePolicy &policy);

/// `condition ? yes : no`, if it has an expression.
std::optional<Expr> choose(const Ranges &ranges, const Known &condition, const Expr &yes,
                           const Expr &no);

/// Whether `op` can take a Fraction to a Fraction.
bool mapsFractions(mlir::Operation *op);
/// A Fraction itself, or a float that is a modest multiple of a modest power of two.
std::optional<Fraction> asFraction(const SizeValue &value);

/// An exact result as an integer of `type`. A number wraps, and a size must fit.
std::optional<Expr> toInteger(const Expr &exact, mlir::Type type, SizePolicy &policy);
/// `a / b`, rounded towards zero.
std::optional<Expr> truncatedQuotient(const Expr &a, const Expr &b, SizePolicy &policy);

} // namespace fusec::importing
