#include "dialects/expr/SizeSolver.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace fusec {
namespace {

using Solution = SizeSolver::Solution;

class SizeSolverTest : public testing::Test {
protected:
  SizeSolver solver;
  Expr a = solver.declare("a");
  Expr b = solver.declare("b");
  Expr c = solver.declare("c");
};

TEST_F(SizeSolverTest, TheLatestUnknownYields) {
  EXPECT_TRUE(solver.equate(a, b + 2));
  EXPECT_TRUE(solver.equate(2 * c, 4 * b));
  EXPECT_EQ(solver.resolve(a), a);
  EXPECT_EQ(solver.resolve(c), 2 * a - 4);
}

TEST_F(SizeSolverTest, ALaterEquationReachesEarlierSolutions) {
  EXPECT_TRUE(solver.equate(c, floorDiv(b, 2) * a));
  EXPECT_TRUE(solver.equate(b, 7));
  EXPECT_EQ(solver.resolve(c + b), 3 * a + 7);
}

TEST_F(SizeSolverTest, VariablesAndSymbolsShareOneOrder) {
  Expr first = solver.fresh();
  Expr d = solver.declare("d");
  EXPECT_EQ(solver.declare("a"), a);
  EXPECT_TRUE(solver.equate(first, d));
  EXPECT_EQ(solver.resolve(d), first);
  EXPECT_TRUE(solver.equate(a, first));
  EXPECT_EQ(solver.resolve(d), a);
}

TEST_F(SizeSolverTest, OtherSymbolsAndVariablesAreGiven) {
  Expr n = Expr::symbol("n");
  EXPECT_FALSE(solver.equate(n, 3));
  EXPECT_FALSE(solver.equate(Expr::variable(0), 3));
  EXPECT_TRUE(solver.equate(n, a));
  EXPECT_EQ(solver.resolve(a + Expr::variable(0)), n + Expr::variable(0));
}

TEST_F(SizeSolverTest, SolvesOnlyWhatIsLinearAndWhole) {
  EXPECT_FALSE(solver.equate(a, a));
  EXPECT_FALSE(solver.equate(a, a + 1));
  EXPECT_FALSE(solver.equate(2 * a, 7));
  EXPECT_FALSE(solver.equate(a * b, 12));
  EXPECT_FALSE(solver.equate(a * a + a, 12));
  EXPECT_FALSE(solver.equate(a, min(a, 5)));
  EXPECT_FALSE(solver.equate(a, b * INT64_MAX * 2));
  EXPECT_EQ(solver.resolve(a + b), a + b);
}

TEST_F(SizeSolverTest, FallsBackOnAnEarlierUnknown) {
  EXPECT_TRUE(solver.equate(a, 2 * b + floorDiv(c, 3)));
  EXPECT_EQ(solver.resolve(a), 2 * b + floorDiv(c, 3));
}

TEST_F(SizeSolverTest, TheCallerSeesEachSolutionUntilItAcceptsOne) {
  std::vector<std::string> seen;
  EXPECT_TRUE(solver.equate(3 * b, 3 * a + 3 * c, [&](const Solution &solution) {
    EXPECT_EQ(solution.factor, 3);
    seen.push_back(solution.unknown.str());
    return solution.value == a + c;
  }));
  EXPECT_EQ(seen, (std::vector<std::string>{"c", "b"}));
  EXPECT_EQ(solver.resolve(b), a + c);
  EXPECT_FALSE(solver.equate(a, c, [](const Solution &) { return false; }));
  EXPECT_EQ(solver.resolve(c), c);
}

/// Unknowns with secret values, and random expressions of them.
class Puzzle {
public:
  Puzzle(unsigned seed, SizeSolver &solver) : random(seed) {
    for (int64_t count = between(2, 8); count > 0; --count) {
      unknowns.push_back(between(0, 1) ? solver.fresh()
                                       : solver.declare("s" + std::to_string(count)));
      secrets[unknowns.back().str()] = between(0, 20);
    }
  }

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  }
  Expr unknown() { return unknowns[between(0, std::ssize(unknowns) - 1)]; }

  Expr expression(int depth) {
    if (depth == 0)
      return unknown() * between(-2, 3);
    Expr lhs = expression(depth - 1);
    Expr rhs = expression(static_cast<int>(between(0, depth - 1)));
    int64_t divisor = between(2, 4);
    Exprs choices = {lhs + rhs,     lhs - rhs,
                     lhs * rhs,     floorDiv(lhs, divisor) + rhs,
                     min(lhs, rhs), mod(lhs, divisor) + rhs};
    return choices[between(0, std::ssize(choices) - 1)];
  }

  int64_t valueOf(const Expr &expr) const {
    return expr.evaluate([&](const Atom &atom) {
      bool isSymbol = atom.kind == Atom::Kind::Symbol;
      return secrets.at(isSymbol ? atom.name : Expr::variable(atom.id).str());
    });
  }

  Exprs unknowns;

private:
  std::mt19937 random;
  std::map<std::string, int64_t> secrets;
};

TEST(RandomEquations, TrueEquationsKeepEveryValue) {
  int solved = 0;
  for (unsigned seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    SizeSolver solver;
    Puzzle puzzle(seed, solver);
    for (int count = 0; count < 4; ++count) {
      Expr lhs = puzzle.expression(0);
      Expr rhs = puzzle.expression(static_cast<int>(puzzle.between(0, 2)));
      rhs = rhs + puzzle.valueOf(lhs - rhs);
      if (solver.equate(lhs, rhs)) {
        ++solved;
        EXPECT_EQ(puzzle.valueOf(solver.resolve(lhs - rhs)), 0);
        EXPECT_FALSE(solver.equate(lhs, rhs));
      }
      for (const Expr &unknown : puzzle.unknowns) {
        Expr resolved = solver.resolve(unknown);
        ASSERT_EQ(puzzle.valueOf(resolved), puzzle.valueOf(unknown));
        ASSERT_EQ(solver.resolve(resolved), resolved);
      }
    }
  }
  EXPECT_GT(solved, 500);
}

TEST(RandomEquations, DifferencesInAnyOrderFixEveryUnknown) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    SizeSolver solver;
    Puzzle puzzle(seed, solver);
    // A tree: each unknown is tied to an earlier one, and the first to a number.
    Exprs differences = {puzzle.unknowns.front()};
    for (int64_t i = 1; i < std::ssize(puzzle.unknowns); ++i)
      differences.push_back(puzzle.unknowns[i] - puzzle.unknowns[puzzle.between(0, i - 1)]);
    std::ranges::shuffle(differences, std::mt19937(seed));
    for (const Expr &difference : differences)
      EXPECT_TRUE(solver.equate(difference, puzzle.valueOf(difference)));
    for (const Expr &unknown : puzzle.unknowns)
      EXPECT_EQ(solver.resolve(unknown), puzzle.valueOf(unknown));
  }
}

} // namespace
} // namespace fusec
