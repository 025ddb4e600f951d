#include "passes/import/common/SizeArithmetic.h"

#include "dialects/fuse/GraphBuilder.h"

#include <gtest/gtest.h>

using namespace mlir;

namespace fusec::importing {
namespace {

const Expr n = Expr::symbol("n");

/// Knows that n is at most 100, and assumes nothing.
class Policy final : public SizePolicy {
public:
  Expr simplify(const Expr &expr) override { return ranges.simplify(expr); }
  std::optional<bool> decide(const Condition &condition) override {
    if (ranges.proves(condition))
      return true;
    return ranges.proves(condition.negated()) ? std::optional(false) : std::nullopt;
  }
  const Ranges *rangesForOpenCases() override { return coversOpenCases ? &ranges : nullptr; }
  bool isNonNegative(const Expr &value) override { return ranges.provesNonNegative(value); }
  bool isDivisor(const Expr &value) override { return isNonNegative(value - 1); }
  bool fitsInteger(const Expr &value, unsigned width) override {
    int64_t limit = llvm::maxIntN(std::min(width, 32U));
    return isNonNegative(limit - value) && isNonNegative(limit + value);
  }
  bool fitsFloat(const Fraction &value, FloatType type) override {
    return fitsInteger(value.numerator, type.getFPMantissaWidth());
  }

  bool coversOpenCases = true;

private:
  Ranges ranges{{{"n", 0, 100}}};
};

class SizeArithmetic : public testing::Test {
protected:
  SizeArithmetic() {
    context.loadDialect<arith::ArithDialect, math::MathDialect, FuseDialect>();
    b.setInsertionPointToEnd(&block);
  }

  Value any(Type type) { return b.constant(b.getZeroAttr(type)); }
  template <typename Op, typename... Leading>
  Operation *binary(Type type, Leading... leading) {
    return b.make<Op>(leading..., any(type), any(type)).getDefiningOp();
  }
  Operation *conversion(Type from, Type to) { return b.convert(any(from), to).getDefiningOp(); }

  std::optional<Expr> integer(Operation *op, ArrayRef<SizeValue> operands) {
    std::optional<SizeValue> result = evaluateOnSizes(op, operands, policy);
    return result ? std::optional(std::get<Expr>(*result)) : std::nullopt;
  }

  /// Whatever expression the op gets must give what APInt does, for every n.
  template <typename Reference>
  void compareOnBytes(Operation *op, Reference reference) {
    auto at = [](const Expr &expr, int64_t value) {
      return APInt(64, expr.evaluate([&](const Atom &) { return value; }), true);
    };
    Exprs operands = {-128, -7, -1, 0, 1, 3, 7, 127, n, n + 1, n - 50, -n, floorDiv(n, 3) + 2};
    int followed = 0;
    for (const Expr &lhs : operands) {
      for (const Expr &rhs : operands) {
        std::optional<Expr> result = integer(op, {lhs, rhs});
        followed += result.has_value();
        for (int64_t value = 0; result && value <= 100; ++value) {
          APInt wanted(reference(at(lhs, value).trunc(8), at(rhs, value).trunc(8)));
          ASSERT_EQ(at(*result, value).getSExtValue(), wanted.getSExtValue())
              << op->getName().getStringRef().str() << " of " << lhs.str() << " and " << rhs.str()
              << " at n = " << value;
        }
      }
    }
    EXPECT_GT(followed, 20) << op->getName().getStringRef().str();
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  Block block;
  GraphBuilder b{UnknownLoc::get(&context), &context};
  Type i8 = b.getI8Type();
  Type i64 = b.getI64Type();
  Type f32 = b.getF32Type();
  Policy policy;
};

TEST_F(SizeArithmetic, IntegerOpsGiveWhatAKernelWould) {
  using Method = APInt (APInt::*)(const APInt &) const;
  using llvm::APIntOps::RoundingSDiv;
  for (bool coversOpenCases : {false, true}) {
    policy.coversOpenCases = coversOpenCases;
    compareOnBytes(binary<arith::AddIOp>(i8), std::plus());
    compareOnBytes(binary<arith::SubIOp>(i8), std::minus());
    compareOnBytes(binary<arith::MulIOp>(i8), std::multiplies());
    compareOnBytes(binary<arith::AndIOp>(i8), std::bit_and());
    compareOnBytes(binary<arith::OrIOp>(i8), std::bit_or());
    compareOnBytes(binary<arith::XOrIOp>(i8), std::bit_xor());
    compareOnBytes(binary<arith::MinSIOp>(i8), llvm::APIntOps::smin);
    compareOnBytes(binary<arith::MaxUIOp>(i8), llvm::APIntOps::umax);
    for (auto [op, method] : std::initializer_list<std::pair<Operation *, Method>>{
             {binary<arith::DivSIOp>(i8), &APInt::sdiv},
             {binary<arith::DivUIOp>(i8), &APInt::udiv},
             {binary<arith::RemSIOp>(i8), &APInt::srem},
             {binary<arith::RemUIOp>(i8), &APInt::urem},
             {binary<arith::ShLIOp>(i8), &APInt::shl},
             {binary<arith::ShRSIOp>(i8), &APInt::ashr},
             {binary<arith::ShRUIOp>(i8), &APInt::lshr}})
      compareOnBytes(op, std::mem_fn(method));
    compareOnBytes(binary<arith::CeilDivSIOp>(i8), [](const APInt &x, const APInt &y) {
      return RoundingSDiv(x, y, APInt::Rounding::UP);
    });
    for (uint64_t code = 0; code <= arith::getMaxEnumValForCmpIPredicate(); ++code) {
      auto predicate = static_cast<arith::CmpIPredicate>(code);
      compareOnBytes(binary<arith::CmpIOp>(i8, predicate), [&](const APInt &x, const APInt &y) {
        return APInt(8, arith::applyCmpPredicate(predicate, x, y));
      });
    }
  }
}

TEST_F(SizeArithmetic, ThePolicySaysWhatBecomesOfAnOpenQuestion) {
  Operation *less = binary<arith::CmpIOp>(i64, arith::CmpIPredicate::slt);
  Known test = evaluateOnIntegers(less, less->getName(), {{n}, {Expr(8)}}, policy);
  EXPECT_EQ(choose(Ranges(), test, n, 8), min(n, 8));
  EXPECT_TRUE(integer(binary<arith::DivSIOp>(i64), {n - 50, Expr(4)}));

  policy.coversOpenCases = false;
  EXPECT_FALSE(integer(less, {n, Expr(8)}));
  EXPECT_FALSE(integer(binary<arith::DivSIOp>(i64), {n - 50, Expr(4)}));
}

TEST_F(SizeArithmetic, ASizeGoesThroughFloatsThatHoldIt) {
  auto scaled = [&](double factor) -> std::optional<Expr> {
    SizeValue real = *evaluateOnSizes(conversion(i64, f32), SizeValue(n), policy);
    auto product = evaluateOnSizes(binary<arith::MulFOp>(f32), {real, factor}, policy);
    return product ? integer(conversion(f32, i64), *product) : std::nullopt;
  };
  EXPECT_EQ(scaled(2), 2 * n);
  EXPECT_EQ(scaled(0.75), floorDiv(3 * n, 4));
  EXPECT_FALSE(scaled(0.1));
  EXPECT_FALSE(scaled(0x1p20));
}

} // namespace
} // namespace fusec::importing
