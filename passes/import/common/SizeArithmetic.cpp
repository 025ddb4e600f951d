#include "passes/import/common/SizeArithmetic.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;

namespace fusec::importing {
namespace {

using Result = std::optional<SizeValue>;

/// The finest fraction of a float constant by which a size may be scaled.
constexpr int64_t kMaxDenominator = 1024;

class ScalarOp {
public:
  ScalarOp(Operation *op, ArrayRef<SizeValue> operands, SizePolicy &policy)
      : op(op), operands(operands), type(elementTypeOf(op->getResult(0))), policy(policy) {}

  Result evaluate() {
    if (isa<arith::SelectOp>(op))
      if (std::optional<int64_t> condition = integer(0).asConstant())
        return operands[*condition ? 1 : 2];
    if (allOperandsAre<Expr>())
      return onIntegers();
    return allOperandsAre<double>() ? onFloats() : onFractions();
  }

private:
  template <typename T>
  bool allOperandsAre() const {
    return llvm::all_of(operands, [](const SizeValue &v) { return std::holds_alternative<T>(v); });
  }
  Expr integer(size_t index) { return policy.simplify(std::get<Expr>(operands[index])); }

  Result whole(const Expr &exact) { return toInteger(exact, type, policy); }

  /// Rounds to the result's type. After one exact op in f64, rounding twice is harmless.
  Result real(double exact) {
    if (std::isnan(exact))
      return std::nullopt;
    return FloatAttr::get(type, exact).getValueAsDouble();
  }

  Result fraction(const Fraction &value) {
    return policy.fitsFloat(value, cast<FloatType>(type)) ? Result(value) : std::nullopt;
  }

  Result toFloat(const Expr &value) {
    if (std::optional<int64_t> constant = value.asConstant())
      return llvm::isInt<53>(*constant) ? real(static_cast<double>(*constant)) : std::nullopt;
    return fraction({value});
  }

  Result onComposite(StringRef name, const Expr &a, const Expr &b) {
    if (name == "pow" && b == 2)
      return whole(a * a);
    return name == "remainder" && policy.isDivisor(b) ? whole(mod(a, b)) : std::nullopt;
  }

  Result onIntegers() {
    if (auto composite = dyn_cast<CompositeOp>(op))
      return operands.size() == 2 ? onComposite(composite.getCallee(), integer(0), integer(1))
                                  : std::nullopt;
    // It would read a set bit as -1.
    if (isa<arith::SIToFPOp>(op))
      return elementTypeOf(op->getOperand(0)).isInteger(1) ? std::nullopt : toFloat(integer(0));
    if (isa<arith::UIToFPOp>(op))
      return policy.isNonNegative(integer(0)) ? toFloat(integer(0)) : std::nullopt;
    SmallVector<Known, 3> known;
    for (size_t index = 0; index < operands.size(); ++index)
      known.push_back({integer(index)});
    return evaluateOnIntegers(op, op->getName(), known, policy).expr;
  }

  Result onFloats() {
    double a = std::get<double>(operands.front());
    double b = std::get<double>(operands.back());
    return llvm::TypeSwitch<Operation *, Result>(op)
        .Case([&](arith::AddFOp) { return real(a + b); })
        .Case([&](arith::SubFOp) { return real(a - b); })
        .Case([&](arith::MulFOp) { return real(a * b); })
        .Case([&](arith::DivFOp) { return real(a / b); })
        .Case([&](arith::MaximumFOp) {
          return real(maximum(APFloat(a), APFloat(b)).convertToDouble());
        })
        .Case([&](arith::MinimumFOp) {
          return real(minimum(APFloat(a), APFloat(b)).convertToDouble());
        })
        .Case([&](arith::NegFOp) { return real(-a); })
        .Case([&](math::SqrtOp) { return real(std::sqrt(a)); })
        .Case([&](math::FloorOp) { return real(std::floor(a)); })
        .Case([&](math::CeilOp) { return real(std::ceil(a)); })
        .Case<arith::ExtFOp, arith::TruncFOp>([&](Operation *) { return real(a); })
        .Case([&](arith::CmpFOp cmp) -> Result {
          return Expr(arith::applyCmpPredicate(cmp.getPredicate(), APFloat(a), APFloat(b)));
        })
        .Case([&](arith::FPToSIOp) {
          double limit = std::ldexp(1, static_cast<int>(type.getIntOrFloatBitWidth()) - 1);
          return std::abs(a) < limit ? whole(static_cast<int64_t>(a)) : std::nullopt;
        })
        .Default([](Operation *) { return std::nullopt; });
  }

  /// A number must keep to the same limits as a Fraction.
  std::optional<Fraction> fractionOperand(size_t index) {
    std::optional<Fraction> value = asFraction(operands[index]);
    if (value && std::holds_alternative<double>(operands[index]) && !fraction(*value))
      return std::nullopt;
    return value;
  }

  Result onFractions() {
    if (!mapsFractions(op) && !isa<arith::FPToSIOp>(op))
      return std::nullopt;
    std::optional<Fraction> a = fractionOperand(0);
    std::optional<Fraction> b = fractionOperand(operands.size() - 1);
    if (!a || !b)
      return std::nullopt;
    if (isa<math::FloorOp>(op))
      return fraction({floorDiv(a->numerator, a->denominator)});
    if (isa<math::CeilOp>(op))
      return fraction({ceilDiv(a->numerator, a->denominator)});
    if (isa<arith::FPToSIOp>(op)) {
      std::optional<Expr> truncated = truncatedQuotient(a->numerator, a->denominator, policy);
      return truncated ? whole(*truncated) : std::nullopt;
    }
    if (isa<arith::ExtFOp, arith::TruncFOp>(op))
      return fraction(*a);
    if (!a->isExact() || !b->isExact())
      return std::nullopt;
    Expr left = a->numerator * b->denominator;
    Expr right = b->numerator * a->denominator;
    Expr common = a->denominator * b->denominator;
    if (isa<arith::MulFOp>(op))
      return fraction({a->numerator * b->numerator, common});
    if (isa<arith::DivFOp>(op))
      return policy.isDivisor(right) ? fraction({left, right}) : std::nullopt;
    return fraction({isa<arith::AddFOp>(op) ? left + right : left - right, common});
  }

  Operation *op;
  ArrayRef<SizeValue> operands;
  Type type;
  SizePolicy &policy;
};

} // namespace

std::optional<SizeValue> evaluateOnSizes(Operation *op, ArrayRef<SizeValue> operands,
                                         SizePolicy &policy) {
  return operands.empty() ? std::nullopt : ScalarOp(op, operands, policy).evaluate();
}

bool mapsFractions(Operation *op) {
  return isa<arith::ExtFOp, arith::TruncFOp, math::FloorOp, math::CeilOp, arith::AddFOp,
             arith::SubFOp, arith::MulFOp, arith::DivFOp>(op);
}

std::optional<Fraction> asFraction(const SizeValue &value) {
  if (const auto *fraction = std::get_if<Fraction>(&value))
    return *fraction;
  const auto *number = std::get_if<double>(&value);
  for (int64_t denominator = 1; number && denominator <= kMaxDenominator; denominator *= 2) {
    double scaled = *number * static_cast<double>(denominator);
    if (scaled == std::floor(scaled) && std::abs(scaled) < INT32_MAX)
      return Fraction{static_cast<int64_t>(scaled), denominator};
  }
  return std::nullopt;
}

} // namespace fusec::importing
