// The elementary functions against the C library's long double ones. With FUSEC_MATH_SAMPLES set,
// this prints the rows of the table in docs/numerics.md.
#include "test/unit/math/Harness.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>

using llvm::APFloat;

namespace fusec::mathtest {
namespace {

constexpr double kAllowedUlps = 4;
constexpr size_t kBatch = 1 << 14;

using Real = long double;
using Reference = llvm::function_ref<Real(Real, Real)>;

/// Infinite for a wrong NaN, a wrong sign, or an inexact zero or infinity where C has an exact one.
double errorInUlps(const Element &element, uint64_t bits, Real want) {
  Real got = element.toDouble(bits);
  if (std::isnan(got) || std::isnan(want))
    return std::isnan(got) && std::isnan(want) ? 0 : HUGE_VAL;
  if (std::signbit(got) != std::signbit(want))
    return HUGE_VAL;
  if (want == 0 || std::isinf(want))
    return got == want ? 0 : HUGE_VAL;
  // Infinity counts as the number after the largest.
  int top = APFloat::semanticsMaxExponent(*element.semantics);
  Real overflow = std::ldexp(1.0L, top + 1);
  int exponent =
      std::clamp(std::ilogb(want), APFloat::semanticsMinExponent(*element.semantics), top);
  int precision = static_cast<int>(APFloat::semanticsPrecision(*element.semantics));
  Real error = std::min(std::abs(got), overflow) - std::min(std::abs(want), overflow);
  return static_cast<double>(std::ldexp(std::abs(error), precision - 1 - exponent));
}

double uniform(std::mt19937_64 &random, double low, double high) {
  return std::uniform_real_distribution(low, high)(random);
}

/// Random bits are mostly huge or tiny. These are where the formulas do their work.
double interestingValue(std::mt19937_64 &random, const Element &element) {
  double sign = random() % 4 ? 1 : -1;
  switch (random() % 6) {
  case 0:
    return sign * std::exp2(uniform(random, -12, 34));
  case 1:
    return sign * (1 + uniform(random, -1, 1) * std::exp2(uniform(random, -30, 0)));
  case 2:
    return uniform(random, -1, 1) * (element.width == 64 ? 1100 : 160);
  case 3:
    return std::floor(std::exp2(uniform(random, 0, 34))) * std::numbers::pi / 2;
  default:
    return sign * uniform(random, 0, 1) * std::exp2(random() % 6);
  }
}

std::vector<Column> sampleBatch(const Snippet &snippet, std::mt19937_64 &random) {
  const Element &element = snippet.operands[0];
  std::vector<Column> columns(snippet.operands.size());
  for (size_t row = 0; row < kBatch; ++row) {
    for (auto [column, operand] : llvm::zip_equal(columns, snippet.operands))
      column.push_back(!operand.semantics || random() % 4 == 0
                           ? operand.randomValue(random)
                           : operand.fromDouble(interestingValue(random, operand)));
    if (columns.size() == 1 || row % 2)
      continue;
    // An exponent that puts a power anywhere in the format's range.
    double range = 1.2 * APFloat::semanticsMaxExponent(*element.semantics);
    double y =
        uniform(random, -range, range) / std::log2(std::abs(element.toDouble(columns[0][row])));
    const Element &exponent = snippet.operands[1];
    if (exponent.semantics)
      columns[1][row] = exponent.fromDouble(random() % 4 ? y : std::round(y));
    else if (std::abs(y) < 0x1p63)
      columns[1][row] = exponent.toInteger(std::llround(y)).getZExtValue();
  }
  return columns;
}

struct Errors {
  double fused = 0, unfused = 0;
};

/// Raises `worst` to the errors on `inputs`, and returns the results.
std::vector<Compiled::Output> measure(const Snippet &snippet, const Compiled &compiled,
                                      const std::vector<Column> &inputs, Reference reference,
                                      Errors &worst) {
  auto operand = [&](size_t index, size_t row) -> Real {
    if (index >= inputs.size())
      return 0;
    const Element &element = snippet.operands[index];
    if (element.semantics)
      return element.toDouble(inputs[index][row]);
    return element.toInteger(inputs[index][row]).getSExtValue();
  };
  std::vector<Compiled::Output> outputs = compiled.run(inputs);
  for (size_t row = 0; row < inputs[0].size(); ++row) {
    Real want = reference(operand(0, row), operand(1, row));
    for (const Compiled::Output &output : outputs) {
      double error = errorInUlps(snippet.result, output.values[row], want);
      double &record = output.fusedMultiplyAdd ? worst.fused : worst.unfused;
      if (error > record) {
        record = error;
        EXPECT_LE(error, kAllowedUlps) << snippet.describe(inputs, row) << " on " << output.cpu;
      }
    }
  }
  return outputs;
}

Errors expectAccurate(const Snippet &snippet, Reference reference) {
  Compiled compiled(snippet);
  Errors worst;
  measure(snippet, compiled, snippet.inputs(0), reference, worst);
  std::mt19937_64 random(1);
  for (size_t done = 0; done < sampleCount(2 * kBatch); done += kBatch)
    measure(snippet, compiled, sampleBatch(snippet, random), reference, worst);
  return worst;
}

struct Function {
  const char *name;
  unsigned arity;
  Real (*reference)(Real, Real);
};

template <Real (*function)(Real)>
constexpr Function unary(const char *name) {
  return {name, 1, [](Real x, Real) { return function(x); }};
}

Real rsqrtl(Real x) { return 1 / std::sqrt(x); }

constexpr Function kFunctions[] = {
    unary<expl>("exp"),     unary<exp2l>("exp2"),   unary<expm1l>("expm1"), unary<logl>("log"),
    unary<log2l>("log2"),   unary<log10l>("log10"), unary<log1pl>("log1p"), {"powf", 2, powl},
    unary<cbrtl>("cbrt"),   unary<rsqrtl>("rsqrt"), unary<sinl>("sin"),     unary<cosl>("cos"),
    unary<tanl>("tan"),     unary<asinl>("asin"),   unary<acosl>("acos"),   unary<atanl>("atan"),
    {"atan2", 2, atan2l},   unary<sinhl>("sinh"),   unary<coshl>("cosh"),   unary<tanhl>("tanh"),
    unary<asinhl>("asinh"), unary<acoshl>("acosh"), unary<atanhl>("atanh"), unary<erfl>("erf"),
    unary<erfcl>("erfc"),
};

class MathFunction : public testing::TestWithParam<Function> {};

TEST_P(MathFunction, IsWithinFourUlps) {
  const Function &function = GetParam();
  std::string row = fmt::format("| `{}` |", function.name);
  for (const Element &element : {Element::f32(), Element::f64()}) {
    Errors worst = expectAccurate(
        Snippet::uniform(std::string("math.") + function.name, function.arity, element),
        function.reference);
    row += fmt::format(" {:.2f} | {:.2f} |", worst.fused, worst.unfused);
  }
  if (sampleCount(0))
    fmt::print("{}\n", row);
}

INSTANTIATE_TEST_SUITE_P(, MathFunction, testing::ValuesIn(kFunctions),
                         [](const auto &info) { return info.param.name; });

// The two with the least room. Below the range they repeat from one binade to the next, and above
// it they are 1. Unless asked for more, this tries a few thousand.
TEST(MathAccuracy, EveryF32) {
  Element f32 = Element::f32();
  uint64_t step = sampleCount(0) ? 1 : 4999;
  for (const Function &function : {unary<erfl>("math.erf"), unary<tanhl>("math.tanh")}) {
    Snippet snippet = Snippet::uniform(function.name, 1, f32);
    Compiled compiled(snippet);
    Errors worst;
    for (uint64_t bits = f32.fromDouble(0x1p-14); bits < f32.fromDouble(10);) {
      Column column(kBatch);
      std::ranges::generate(column, [&] { return bits += step; });
      for (const auto &output : measure(snippet, compiled, {column}, function.reference, worst))
        ASSERT_LE(std::ranges::max(output.values), f32.fromDouble(1)) << function.name;
    }
    if (step == 1)
      fmt::print("{}: {:.2f} with FMA, {:.2f} without\n", function.name, worst.fused,
                 worst.unfused);
  }
}

TEST(MathPower, IntegerExponentsKeepAllTheirDigits) {
  // glibc's powl(-inf, -2^63) is wrong, so the sign is found apart.
  auto power = [](Real x, Real n) {
    return std::copysign(std::pow(std::abs(x), n), std::fmod(n, 2) != 0 ? x : 1);
  };
  for (const Element &element : {Element::f32(), Element::f64()})
    for (unsigned width : {8, 64})
      expectAccurate(
          {"%r = math.fpowi %a, %b : $a, $b", {element, Element::integer(width)}, element}, power);
}

TEST(MathPower, ConstantExponentsKeepTheSpecialCases) {
  for (double y : {1.0, 2.0, 3.0, -1.0, 0.5, -0.5, 0.0, 7.0})
    expectAccurate(
        {fmt::format("%y = arith.constant $({:.1f}) : $r\n%r = math.powf %a, %y : $r", y),
         {Element::f32()},
         Element::f32()},
        [&](Real x, Real) { return std::pow(x, Real{y}); });
}

TEST(MathTrigonometry, SinCosGivesBoth) {
  Element f32 = Element::f32();
  expectAccurate({"%r, %other = math.sincos %a : $r", {f32}, f32}, unary<sinl>("").reference);
  expectAccurate({"%other, %r = math.sincos %a : $r", {f32}, f32}, unary<cosl>("").reference);
}

TEST(MathTrigonometry, SurvivesTheFloatsNearestToMultiplesOfHalfPi) {
  for (const auto &[element, values] :
       {std::pair{Element::f32(), std::vector{0x1.f9cbe2p7, 0x1.47d0fep34, 0x1.f37c8ap95}},
        std::pair{Element::f64(),
                  std::vector{0x1.6c6cbc45dc8dep5, 0x1.b951f1572eba5p23, 0x1.6ac5b262ca1ffp849}}}) {
    Snippet snippet = Snippet::uniform("math.tan", 1, element);
    Column column;
    for (double value : values)
      column.push_back(element.fromDouble(value));
    Errors worst;
    measure(snippet, Compiled(snippet), {column}, unary<tanl>("").reference, worst);
  }
}

/// Expects the correctly rounded result at each of `values`.
void expectRoundedAt(const std::string &op, const Element &element,
                     const std::vector<std::vector<double>> &values, Reference reference) {
  std::vector<Column> inputs(values[0].size());
  for (const std::vector<double> &row : values)
    for (auto [column, value] : llvm::zip_equal(inputs, row))
      column.push_back(element.fromDouble(value));
  expectExact(Snippet::uniform(op, inputs.size(), element), inputs, [&](Row row) {
    Real want = reference(element.toDouble(row.front()), element.toDouble(row.back()));
    return element.fromDouble(static_cast<double>(want));
  });
}

TEST(MathExactCases, PowersOfTwo) {
  for (const auto &[element, low, high] :
       {std::tuple{Element::f32(), -149, 127}, {Element::f64(), -1074, 1023}}) {
    std::vector<std::vector<double>> powers;
    std::vector<std::vector<double>> exponents;
    for (int n = low; n <= high; ++n) {
      powers.push_back({std::ldexp(1, n)});
      exponents.push_back({static_cast<double>(n)});
    }
    expectRoundedAt("math.log", element, powers, unary<logl>("").reference);
    expectRoundedAt("math.log2", element, powers, unary<log2l>("").reference);
    expectRoundedAt("math.exp2", element, exponents, unary<exp2l>("").reference);
  }
}

TEST(MathExactCases, WholeResults) {
  for (const Element &element : {Element::f32(), Element::f64()}) {
    double limit = element.width == 32 ? 0x1p24 : 0x1p53;
    std::vector<std::vector<double>> powers;
    std::vector<std::vector<double>> cubes;
    std::vector<std::vector<double>> tens;
    for (int base = 2; base < 256; ++base) {
      cubes.push_back({std::pow(-base, 3)});
      for (int n = 0; std::pow(base, n) < limit; ++n) {
        powers.push_back({-1.0 * base, 1.0 * n});
        if (base == 10)
          tens.push_back({std::pow(base, n)});
      }
    }
    expectRoundedAt("math.powf", element, powers, powl);
    expectRoundedAt("math.cbrt", element, cubes, unary<cbrtl>("").reference);
    expectRoundedAt("math.log10", element, tens, unary<log10l>("").reference);
  }
}

TEST(MathExactCases, Limits) {
  for (const Element &element : {Element::f32(), Element::f64()}) {
    std::vector<std::vector<double>> far = {{0}, {-HUGE_VAL}, {-1e9}, {-800}, {800}, {HUGE_VAL}};
    expectRoundedAt("math.exp", element, far, unary<expl>("").reference);
    expectRoundedAt("math.expm1", element, far, unary<expm1l>("").reference);
    expectRoundedAt("math.tanh", element, far, unary<tanhl>("").reference);
    expectRoundedAt("math.erf", element, far, unary<erfl>("").reference);
    expectRoundedAt("math.erfc", element, far, unary<erfcl>("").reference);
  }
}

} // namespace
} // namespace fusec::mathtest
