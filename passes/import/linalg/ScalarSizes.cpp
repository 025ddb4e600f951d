#include "passes/import/linalg/ScalarSizes.h"

using namespace mlir;

namespace fusec::importing {
namespace {

using Relation = Condition::Relation;

/// Guesses nothing, since a host cannot compile again for other sizes.
class ProvingPolicy final : public SizePolicy {
public:
  explicit ProvingPolicy(Loops &loops) : b(loops.b), ranges(loops.ranges()) {}

  Expr simplify(const Expr &expr) override { return ranges.simplify(expr); }
  const Ranges *rangesForOpenCases() override { return &ranges; }
  bool isNonNegative(const Expr &value) override { return ranges.provesNonNegative(value); }

  std::optional<bool> decide(const Condition &condition) override {
    if (ranges.proves(condition))
      return true;
    return ranges.proves(condition.negated()) ? std::optional(false) : std::nullopt;
  }

  /// A negative size that is read as unsigned could only make a tensor that no memory holds.
  bool isUnsignedOperand(const Expr &value) override {
    return isNonNegative(value) ||
           (!value.asConstant() &&
            b.tryRequire({0, Relation::LessOrEqual, value},
                         "the size " + value.str() + " is negative; pass a larger input"));
  }

  /// A symbolic one is 0 only for an empty tensor.
  bool isDivisor(const Expr &value) override {
    return value != 0 && !value.hasVariables() && isNonNegative(value);
  }

  bool fitsInteger(const Expr &value, unsigned width) override {
    constexpr unsigned kMaxComplexity = 200;
    if (value.overflowed() || value.complexity() > kMaxComplexity)
      return false;
    if (width == 1)
      return ranges.provesWithin(value, 2);
    if (width < 64)
      return ranges.provesWithin(value + (int64_t{1} << (width - 1)), int64_t{1} << width);
    // Small numbers leave room for the views to come.
    auto isSmall = [](const Term &term) {
      return llvm::isInt<32>(term.coefficient) &&
             llvm::count_if(term.factors,
                            [](const AtomRef &atom) { return Expr(atom).hasVariables(); }) <= 1;
    };
    return llvm::isInt<32>(value.constantTerm()) && llvm::all_of(value.terms(), isSmall);
  }

  bool fitsFloat(const Fraction &value, FloatType type) override {
    constexpr int64_t kMaxDenominator = 256;
    const Expr &numerator = value.numerator;
    if (!value.isExact() || value.denominator.constantTerm() > kMaxDenominator ||
        numerator.overflowed() || numerator.hasVariables())
      return false;
    floatGuards.push_back({max(numerator, -numerator), Relation::LessOrEqual,
                           int64_t{1} << type.getFPMantissaWidth()});
    return true;
  }

  /// They wait until the float is known to become a size.
  SmallVector<Condition> floatGuards;

private:
  Importer &b;
  Ranges ranges;
};

/// Works back from a float to the sizes and numbers that it comes from.
class FloatSize {
public:
  FloatSize(Loops &loops, SizePolicy &policy) : loops(loops), policy(policy) {}

  std::optional<SizeValue> follow(Value real) {
    if (!isa<Float32Type, Float64Type>(real.getType()) || ++steps > kMostSteps)
      return std::nullopt;
    if (FloatAttr number; matchPattern(real, m_Constant(&number)))
      return number.getValueAsDouble();
    Operation *op = real.getDefiningOp();
    if (isa_and_present<arith::SIToFPOp>(op)) {
      std::optional<Expr> whole = loops[op->getOperand(0)].known.expr;
      return whole ? evaluateOnSizes(op, SizeValue(*whole), policy) : std::nullopt;
    }
    if (!op || !mapsFractions(op))
      return std::nullopt;
    SmallVector<SizeValue, 2> operands;
    for (Value operand : op->getOperands()) {
      std::optional<SizeValue> value = follow(operand);
      if (!value)
        return std::nullopt;
      operands.push_back(*value);
    }
    return evaluateOnSizes(op, operands, policy);
  }

private:
  static constexpr int kMostSteps = 32;

  Loops &loops;
  SizePolicy &policy;
  int steps = 0;
};

} // namespace

Known follow(Loops &loops, Operation *op, OperationName name, ArrayRef<Known> operands) {
  ProvingPolicy policy(loops);
  return evaluateOnIntegers(op, name, operands, policy);
}

std::optional<Expr> truncateSize(Loops &loops, Value real) {
  ProvingPolicy policy(loops);
  std::optional<SizeValue> followed = FloatSize(loops, policy).follow(real);
  std::optional<Fraction> value = followed ? asFraction(*followed) : std::nullopt;
  if (!value || !policy.isNonNegative(value->numerator))
    return std::nullopt;
  for (const Condition &guard : policy.floatGuards)
    if (!loops.b.tryRequire(guard, "this size is worked out in floats, which would round it"))
      return std::nullopt;
  return floorDiv(value->numerator, value->denominator);
}

} // namespace fusec::importing
