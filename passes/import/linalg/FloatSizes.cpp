#include "passes/import/linalg/FloatSizes.h"

#include <cmath>

using namespace mlir;

namespace fusec::importing {
namespace {

constexpr int64_t kMaxDenominator = 256;

/// The denominator is a power of two, so a float holds the value if it holds the numerator.
struct Fraction {
  Expr numerator;
  int64_t denominator = 1;
};

std::optional<Fraction> toFraction(double value) {
  for (int64_t denominator = 1; denominator <= kMaxDenominator; denominator *= 2)
    if (double scaled = value * static_cast<double>(denominator);
        std::abs(scaled) < INT32_MAX && scaled == std::floor(scaled))
      return Fraction{static_cast<int64_t>(scaled), denominator};
  return std::nullopt;
}

class FloatSize {
public:
  explicit FloatSize(Loops &loops) : loops(loops) {}

  std::optional<Fraction> follow(Value real) {
    if (!isa<Float32Type, Float64Type>(real.getType()) || ++steps > kMostSteps)
      return std::nullopt;
    std::optional<Fraction> result = followOp(real);
    if (!result || result->denominator > kMaxDenominator || result->numerator.overflowed() ||
        result->numerator.hasVariables())
      return std::nullopt;
    int64_t limit = int64_t{1} << cast<FloatType>(real.getType()).getFPMantissaWidth();
    guards.push_back(
        {max(result->numerator, -result->numerator), Condition::Relation::LessOrEqual, limit});
    return result;
  }

  SmallVector<Condition> guards;

private:
  static constexpr int kMostSteps = 32;

  std::optional<Fraction> followOp(Value real) {
    if (FloatAttr number; matchPattern(real, m_Constant(&number)))
      return toFraction(number.getValueAsDouble());
    Operation *op = real.getDefiningOp();
    if (isa_and_present<arith::SIToFPOp>(op) && !op->getOperand(0).getType().isInteger(1)) {
      std::optional<Expr> whole = loops[op->getOperand(0)].known.expr;
      return whole ? std::optional(Fraction{*whole}) : std::nullopt;
    }
    if (!isa_and_present<arith::ExtFOp, arith::TruncFOp, math::FloorOp, math::CeilOp, arith::AddFOp,
                         arith::SubFOp, arith::MulFOp, arith::DivFOp>(op))
      return std::nullopt;
    std::optional<Fraction> a = follow(op->getOperand(0));
    std::optional<Fraction> b = op->getNumOperands() == 2 ? follow(op->getOperand(1)) : a;
    if (!a || !b || isa<arith::ExtFOp, arith::TruncFOp>(op))
      return b ? a : b;
    if (isa<math::FloorOp>(op))
      return Fraction{floorDiv(a->numerator, a->denominator)};
    if (isa<math::CeilOp>(op))
      return Fraction{ceilDiv(a->numerator, a->denominator)};
    if (isa<arith::MulFOp>(op))
      return Fraction{a->numerator * b->numerator, a->denominator * b->denominator};
    if (isa<arith::DivFOp>(op)) {
      int64_t divisor = b->numerator.asConstant().value_or(0);
      if (divisor <= 0 || divisor > kMaxDenominator || !llvm::isPowerOf2_64(divisor))
        return std::nullopt;
      return Fraction{a->numerator * b->denominator, a->denominator * divisor};
    }
    Expr second = b->numerator * a->denominator * (isa<arith::SubFOp>(op) ? -1 : 1);
    return Fraction{a->numerator * b->denominator + second, a->denominator * b->denominator};
  }

  Loops &loops;
  int steps = 0;
};

} // namespace

std::optional<Expr> truncateSize(Loops &loops, Value real) {
  FloatSize size(loops);
  std::optional<Fraction> value = size.follow(real);
  if (!value || !loops.b.ranges().provesNonNegative(value->numerator))
    return std::nullopt;
  for (const Condition &guard : size.guards)
    if (!loops.b.tryRequire(guard, "this size is worked out in floats, which would round it"))
      return std::nullopt;
  return floorDiv(value->numerator, value->denominator);
}

} // namespace fusec::importing
