#include "dialects/expr/Expr.h"
#include "dialects/expr/Ranges.h"

#include <gtest/gtest.h>

#include <random>

namespace fusec {
namespace {

const Expr d0 = Expr::variable(0);
const Expr d1 = Expr::variable(1);
const Expr d2 = Expr::variable(2);
const Expr n = Expr::symbol("n");
const Expr s = Expr::symbol("s");

std::string simplified(const Expr &expr, const Exprs &extents) {
  return Ranges().over(extents).simplify(expr).str();
}

TEST(Expr, NormalFormSeesThroughExpansion) {
  EXPECT_EQ((n + 1) * (n - 1), n * n - 1);
  EXPECT_EQ(floorDiv(n * s * 384, n * s), 384);
  EXPECT_EQ(floorDiv(d0 * (n + 1), n + 1), d0);
  EXPECT_EQ(floorDiv(floorDiv(n, 2), 4), floorDiv(n, 8));
  EXPECT_EQ(floorDiv(n - 1, 8) + 1, ceilDiv(n, 8));
  EXPECT_EQ(min(n, s), min(s, n));
}

TEST(Expr, SymbolicReshapesCancel) {
  EXPECT_EQ(simplified(floorDiv(d0 * s + d1, s), {n, s}), "d0");
  EXPECT_EQ(simplified(mod(d0 * s + d1, s), {n, s}), "d1");
  EXPECT_EQ(simplified(floorDiv(d0, s) * s + mod(d0, s), {n * s}), "d0");
  Exprs sizes = {n, s + 1, 12, 32};
  EXPECT_EQ(simplified(linearize(delinearize(d0, sizes), sizes), {product(sizes)}), "d0");
  Exprs from = {n, s, 12, 32};
  Exprs index = delinearize(linearize({d0, d1, d2}, {n, s, 384}), from);
  EXPECT_EQ(toString(Ranges().over({n, s, 384}).simplify(index)),
            "[d0, d1, d2 floordiv 32, d2 mod 32]");
}

TEST(Expr, LanesOfAnAlignedBlockShareTheirQuotient) {
  EXPECT_EQ(simplified(floorDiv(d0 * 8 + d1, 32), {n, 8}), "d0 floordiv 4");
  EXPECT_EQ(simplified(mod(d0 * 8 + d1, 32), {n, 8}), "d1 + (d0 mod 4) * 8");
  EXPECT_EQ(simplified(floorDiv(d0 * (n + s) + d1, (n + s) * 3), {9, n + s}), "d0 floordiv 3");
  EXPECT_EQ(simplified(floorDiv(d0 * (n + 1) + d1, (n + 1) * 3), {9, n + 1}), "d0 floordiv 3");
}

TEST(Expr, BoundsDecideMinAndMax) {
  Ranges ranges({{"n", 1, 512}});
  EXPECT_EQ(ranges.simplify(min(n, 512)), n);
  EXPECT_EQ(ranges.simplify(max(n, 1)), n);
  EXPECT_EQ(ranges.simplify(min(s, 512)), min(s, 512));
  EXPECT_TRUE(ranges.proves({n, Condition::Relation::NotEqual, -1}));
  EXPECT_TRUE(ranges.over({ceilDiv(s, 2)}).provesWithin(d0 * 2, s));
}

TEST(Expr, OverflowSticks) {
  Expr huge = n * INT64_MAX * 2;
  EXPECT_TRUE(huge.overflowed());
  EXPECT_TRUE((huge - huge).overflowed());
  EXPECT_TRUE(min(floorDiv(huge, 2), 1).overflowed());
  EXPECT_FALSE(Ranges().provesNonNegative(huge));
}

/// Builds an expression and, by plain integer arithmetic, its value at one point.
class Sampler {
public:
  struct Sample {
    Expr expr;
    int64_t value;
  };

  explicit Sampler(unsigned seed) : random(seed), nValue(pick(1, 7)), sValue(pick(1, 7)) {
    for (int axis = 0; axis < 3; ++axis) {
      Sample extent = size();
      extents.push_back(extent.expr);
      position.push_back(pick(0, extent.value - 1));
    }
  }

  Sample size() {
    int64_t scale = pick(1, 4);
    std::array<Sample, 6> sizes = {{{scale * 2, scale * 2},
                                    {scale, scale},
                                    {n * scale, nValue * scale},
                                    {s, sValue},
                                    {n * s, nValue * sValue},
                                    {s + scale, sValue + scale}}};
    return sizes[pick(0, sizes.size() - 1)];
  }

  Sample expression(int depth) {
    if (depth == 0) {
      auto axis = static_cast<unsigned>(pick(0, 3));
      return axis < 3 ? Sample{Expr::variable(axis), position[axis]} : size();
    }
    Sample a = expression(depth - 1);
    Sample b = expression(static_cast<int>(pick(0, depth - 1)));
    Sample c = size();
    int64_t quotient = llvm::divideFloorSigned(a.value, c.value);
    std::array<Sample, 7> results = {
        {{a.expr * c.expr + b.expr, a.value * c.value + b.value},
         {a.expr - b.expr - 1, a.value - b.value - 1},
         {floorDiv(a.expr, c.expr), quotient},
         {mod(a.expr, c.expr), a.value - quotient * c.value},
         {floorDiv(a.expr, c.expr) * c.expr + b.expr, quotient * c.value + b.value},
         {min(a.expr, b.expr), std::min(a.value, b.value)},
         {max(a.expr, b.expr), std::max(a.value, b.value)}}};
    return results[pick(0, pick(4, results.size() - 1))];
  }

  int64_t evaluate(const Expr &expr) const {
    return expr.evaluate([&](const Atom &atom) {
      if (atom.kind == Atom::Kind::Variable)
        return position[atom.id];
      return atom.name == "n" ? nValue : sValue;
    });
  }

  Ranges ranges() const { return Ranges({{"n", 1, 7}}).over(extents); }

private:
  int64_t pick(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random);
  }

  std::mt19937 random;
  int64_t nValue;
  int64_t sValue;
  Exprs extents;
  std::vector<int64_t> position;
};

TEST(Expr, RewritesProofsAndBoundsHoldOnRandomValues) {
  int proofs = 0;
  for (unsigned seed = 0; seed < 6000; ++seed) {
    Sampler sampler(seed);
    auto [expr, value] = sampler.expression(static_cast<int>(1 + seed % 4));
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << expr.str());
    Ranges ranges = sampler.ranges();
    ASSERT_EQ(sampler.evaluate(expr), value);
    ASSERT_EQ(sampler.evaluate(ranges.simplify(expr)), value);
    ASSERT_FALSE(ranges.provesNonNegative(expr - value - 1));
    ASSERT_FALSE(ranges.provesNonNegative(value - 1 - expr));
    proofs += ranges.provesNonNegative(expr) ? 1 : 0;
    if (seed % 4 < 3) {
      Ranges::Interval interval = ranges.interval(expr);
      ASSERT_LE(sampler.evaluate(interval.lower), value);
      ASSERT_GE(sampler.evaluate(interval.upper), value);
    }
  }
  EXPECT_GT(proofs, 3000);
}

} // namespace
} // namespace fusec
