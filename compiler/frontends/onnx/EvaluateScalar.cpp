// Scalar arithmetic on numbers and size expressions, with the very results that a kernel would
// give.
#include "compiler/frontends/onnx/Evaluator.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;

namespace fusec::onnx {
namespace {

using Result = std::optional<Element>;

/// Up to here f32 holds every integer, and no quotient rounds to an integer that it is not.
constexpr int64_t kMaxExactNumerator = int64_t{1} << 23;
/// The finest fraction of a float constant by which a size may be scaled.
constexpr int64_t kMaxDenominator = 1024;

class Scalar {
public:
  Scalar(Operation *op, ArrayRef<Element> operands, Assumptions &assumptions, bool mayAssume)
      : op(op), operands(operands), type(elementTypeOf(op->getResult(0))), assumptions(assumptions),
        mayAssume(mayAssume) {}

  Result run() {
    if (isa<arith::SelectOp>(op)) {
      std::optional<int64_t> condition = integer(0).asConstant();
      return condition ? Result(operands[*condition ? 1 : 2]) : std::nullopt;
    }
    if (allOperandsAre<Expr>())
      return onIntegers();
    if (allOperandsAre<double>())
      return onFloats();
    return onFractions();
  }

private:
  template <typename T>
  bool allOperandsAre() const {
    return llvm::all_of(operands, [](const Element &e) { return std::holds_alternative<T>(e); });
  }
  Expr integer(size_t index) const { return assumptions.simplify(std::get<Expr>(operands[index])); }

  std::optional<bool> ask(const Condition &condition, std::optional<bool> usually = std::nullopt) {
    return mayAssume ? assumptions.decide(condition, usually) : assumptions.known(condition);
  }
  bool holds(const Condition &condition) { return ask(condition, true) == true; }
  bool isWithin(const Expr &value, int64_t limit) {
    return !value.overflowed() && holds(atMost(-limit, value)) && holds(atMost(value, limit));
  }

  /// Wraps a number to the result's width. A size must fit.
  Result whole(const Expr &exact) {
    unsigned bits = type.getIntOrFloatBitWidth();
    Expr value = assumptions.simplify(exact);
    if (std::optional<int64_t> constant = value.asConstant())
      return Expr(bits == 1 ? *constant & 1 : llvm::SignExtend64(*constant, bits));
    if (bits == 64 || (bits > 1 && isWithin(value, llvm::maxIntN(bits))))
      return value;
    return std::nullopt;
  }

  /// Rounds to the result's type. After one exact op in f64, rounding twice is harmless.
  Result real(double exact) {
    if (std::isnan(exact))
      return std::nullopt;
    return FloatAttr::get(type, exact).getValueAsDouble();
  }

  /// Rounds towards zero.
  std::optional<Expr> quotient(const Expr &a, const Expr &b) {
    if (!holds(less(0, b)))
      return std::nullopt;
    if (std::optional<Expr> exact = exactQuotient(a, b))
      return exact;
    std::optional<bool> isPositive = ask(atMost(0, a));
    if (!isPositive)
      return std::nullopt;
    return *isPositive ? floorDiv(a, b) : ceilDiv(a, b);
  }

  Result compare(arith::CmpIPredicate predicate, const Expr &a, const Expr &b) {
    using enum arith::CmpIPredicate;
    if (predicate >= ult)
      return std::nullopt;
    Condition condition = predicate <= ne                        ? equal(a, b)
                          : predicate == slt || predicate == sge ? less(a, b)
                                                                 : atMost(a, b);
    std::optional<bool> answer = ask(condition);
    if (!answer)
      return std::nullopt;
    bool isNegated = predicate == ne || predicate >= sgt;
    return Expr(*answer != isNegated);
  }

  Result toFloat(const Expr &value) {
    if (std::optional<int64_t> constant = value.asConstant())
      return llvm::isInt<53>(*constant) ? real(static_cast<double>(*constant)) : std::nullopt;
    return fraction({value});
  }

  Result onIntegers() {
    Expr a = integer(0);
    Expr b = operands.size() > 1 ? integer(1) : 0;
    auto bitwise = [&](auto function) -> Result {
      if (!a.asConstant() || !b.asConstant())
        return std::nullopt;
      return whole(function(a.constantTerm(), b.constantTerm()));
    };
    return llvm::TypeSwitch<Operation *, Result>(op)
        .Case([&](arith::AddIOp) { return whole(a + b); })
        .Case([&](arith::SubIOp) { return whole(a - b); })
        .Case([&](arith::MulIOp) { return whole(a * b); })
        .Case([&](arith::MinSIOp) { return whole(min(a, b)); })
        .Case([&](arith::MaxSIOp) { return whole(max(a, b)); })
        .Case([&](math::AbsIOp) { return whole(max(a, -a)); })
        .Case([&](arith::AndIOp) { return bitwise(std::bit_and()); })
        .Case([&](arith::OrIOp) { return bitwise(std::bit_or()); })
        .Case([&](arith::XOrIOp) { return bitwise(std::bit_xor()); })
        .Case([&](arith::CmpIOp cmp) { return compare(cmp.getPredicate(), a, b); })
        .Case<arith::DivSIOp, arith::RemSIOp>([&](Operation *) -> Result {
          std::optional<Expr> times = quotient(a, b);
          if (!times)
            return std::nullopt;
          return whole(isa<arith::DivSIOp>(op) ? *times : a - *times * b);
        })
        .Case([&](CompositeOp composite) {
          if (composite.getCallee() == "pow" && b == 2)
            return whole(a * a);
          bool isMod = composite.getCallee() == "remainder" && holds(less(0, b));
          return isMod ? whole(mod(a, b)) : std::nullopt;
        })
        .Case<arith::ExtSIOp, arith::TruncIOp>([&](Operation *) { return whole(a); })
        .Case([&](arith::ExtUIOp) { return holds(atMost(0, a)) ? whole(a) : std::nullopt; })
        .Case([&](arith::SIToFPOp) { return toFloat(a); })
        .Case([&](arith::UIToFPOp) { return holds(atMost(0, a)) ? toFloat(a) : std::nullopt; })
        .Default([](Operation *) { return std::nullopt; });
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

  Result fraction(const Fraction &value) {
    if (type.getIntOrFloatBitWidth() >= 32 && isTractable(value.numerator) &&
        isWithin(value.numerator, kMaxExactNumerator) &&
        isWithin(value.denominator, kMaxExactNumerator))
      return value;
    return std::nullopt;
  }

  static std::optional<Fraction> asFraction(const Element &element) {
    const auto *number = std::get_if<double>(&element);
    if (!number)
      return std::holds_alternative<Expr>(element) ? std::nullopt
                                                   : std::optional(std::get<Fraction>(element));
    for (int64_t denominator = 1; denominator <= kMaxDenominator; denominator *= 2) {
      double scaled = *number * static_cast<double>(denominator);
      if (scaled == std::floor(scaled) && std::abs(scaled) <= kMaxExactNumerator)
        return Fraction{static_cast<int64_t>(scaled), denominator};
    }
    return std::nullopt;
  }

  /// Whether the float holds this very value, and not just the nearest to it.
  static bool isExact(const Fraction &value) {
    return llvm::isPowerOf2_64(value.denominator.asConstant().value_or(0));
  }

  Result onFractions() {
    std::optional<Fraction> a = asFraction(operands.front());
    std::optional<Fraction> b = asFraction(operands.back());
    if (!a || !b)
      return std::nullopt;
    if (isa<math::FloorOp>(op))
      return fraction({floorDiv(a->numerator, a->denominator)});
    if (isa<math::CeilOp>(op))
      return fraction({ceilDiv(a->numerator, a->denominator)});
    if (isa<arith::FPToSIOp>(op)) {
      std::optional<Expr> truncated = quotient(a->numerator, a->denominator);
      return truncated ? whole(*truncated) : std::nullopt;
    }
    if (isa<arith::ExtFOp, arith::TruncFOp>(op))
      return fraction(*a);
    if (!isExact(*a) || !isExact(*b))
      return std::nullopt;
    Expr left = a->numerator * b->denominator;
    Expr right = b->numerator * a->denominator;
    Expr common = a->denominator * b->denominator;
    return llvm::TypeSwitch<Operation *, Result>(op)
        .Case([&](arith::AddFOp) { return fraction({left + right, common}); })
        .Case([&](arith::SubFOp) { return fraction({left - right, common}); })
        .Case([&](arith::MulFOp) { return fraction({a->numerator * b->numerator, common}); })
        .Case([&](arith::DivFOp) {
          return holds(less(0, right)) ? fraction({left, right}) : std::nullopt;
        })
        .Default([](Operation *) { return std::nullopt; });
  }

  Operation *op;
  ArrayRef<Element> operands;
  Type type;
  Assumptions &assumptions;
  bool mayAssume;
};

} // namespace

std::optional<Element> evaluateScalar(Operation *op, ArrayRef<Element> operands,
                                      Assumptions &assumptions, bool mayAssume) {
  return Scalar(op, operands, assumptions, mayAssume).run();
}

} // namespace fusec::onnx
