// The float ops that have one right answer, in all four formats, against LLVM's software floats.
#include "test/unit/math/Harness.h"

#include "llvm/ADT/APSInt.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

using llvm::APFloat;

namespace fusec::mathtest {
namespace {

constexpr auto kNearest = APFloat::rmNearestTiesToEven;

/// For one operand of 16 bits, every value.
std::vector<Column> inputsFor(const Snippet &snippet) {
  if (snippet.operands.size() > 1 || snippet.operands[0].width != 16)
    return snippet.inputs(sampleCount(10000));
  Column all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  return {all};
}

/// Signalling NaNs count as quiet ones.
APFloat quiet(const Element &element, uint64_t bits) {
  APFloat value = element.toFloat(bits);
  return value.isNaN() ? value.makeQuiet() : value;
}

using Binary = APFloat (*)(const APFloat &, const APFloat &);

void expectBinary(const std::string &op, const Element &element, Binary expected) {
  Snippet snippet = Snippet::uniform(op, 2, element);
  expectExact(snippet, inputsFor(snippet), [&](Row row) {
    return bitsOf(expected(quiet(element, row[0]), quiet(element, row[1])));
  });
}

class MathFloatOps : public testing::TestWithParam<Element> {
protected:
  const Element &element = GetParam();
};

TEST_P(MathFloatOps, Arithmetic) {
  expectBinary("arith.addf", element, [](auto &a, auto &b) { return a + b; });
  expectBinary("arith.mulf", element, [](auto &a, auto &b) { return a * b; });
  expectBinary("arith.divf", element, [](auto &a, auto &b) { return a / b; });
  expectBinary("math.copysign", element, [](auto &a, auto &b) { return APFloat::copySign(a, b); });
}

TEST_P(MathFloatOps, SignsConstantsAndSelects) {
  Snippet snippet = {R"(%limit = arith.constant $(1.5) : $r
                        %magnitude = math.absf %a : $r
                        %negated = arith.negf %b : $r
                        %less = arith.cmpf olt, %magnitude, %limit : $r
                        %r = arith.select %less, %limit, %negated : $c, $r)",
                     {element, element, Element::integer(1)},
                     element};
  expectExact(snippet, inputsFor(snippet), [&](Row row) {
    return element.fromDouble(std::abs(element.toDouble(row[0])) < 1.5 ? 1.5
                                                                       : -element.toDouble(row[1]));
  });
}

TEST_P(MathFloatOps, Remainder) {
  Snippet snippet = Snippet::uniform("arith.remf", 2, element);
  expectExact(snippet, inputsFor(snippet), [&](Row row) {
    return element.fromDouble(std::fmod(element.toDouble(row[0]), element.toDouble(row[1])));
  });
}

TEST_P(MathFloatOps, Rounding) {
  for (auto [op, mode] : {std::pair{"math.roundeven", kNearest},
                          {"math.round", APFloat::rmNearestTiesToAway},
                          {"math.floor", APFloat::rmTowardNegative},
                          {"math.ceil", APFloat::rmTowardPositive},
                          {"math.trunc", APFloat::rmTowardZero}}) {
    Snippet snippet = Snippet::uniform(op, 1, element);
    expectExact(snippet, inputsFor(snippet), [&](Row row) {
      APFloat value = element.toFloat(row[0]);
      value.roundToIntegral(mode);
      return bitsOf(value);
    });
  }
}

TEST_P(MathFloatOps, Classification) {
  for (auto [op, has] : {std::pair{"isnan", &APFloat::isNaN},
                         {"isinf", &APFloat::isInfinity},
                         {"isfinite", &APFloat::isFinite},
                         {"isnormal", &APFloat::isNormal}}) {
    Snippet snippet = {fmt::format("%r = math.{} %a : $a", op), {element}, Element::integer(1)};
    expectExact(snippet, inputsFor(snippet),
                [&](Row row) { return (element.toFloat(row[0]).*has)(); });
  }
}

TEST_P(MathFloatOps, Ordering) {
  for (auto [op, expected] : {std::pair<const char *, Binary>{"arith.maximumf", llvm::maximum},
                              {"arith.minimumf", llvm::minimum},
                              {"arith.maxnumf", llvm::maximumnum},
                              {"arith.minnumf", llvm::minimumnum}}) {
    expectBinary(op, element, expected);
    for (double limit : {0.0, -0.0, 2.0}) {
      Snippet snippet = {
          fmt::format("%k = arith.constant $({:.1f}) : $r\n%r = {} %k, %a : $r", limit, op),
          {element},
          element};
      expectExact(snippet, snippet.inputs(0), [&](Row row) {
        return bitsOf(expected(quiet(element, row[0]), element.toFloat(element.fromDouble(limit))));
      });
    }
  }
}

TEST_P(MathFloatOps, Clamp) {
  Snippet snippet = {"%r = math.clampf %a to [%b, %c] : $r", {element, element, element}, element};
  expectExact(snippet, snippet.inputs(0), [&](Row row) {
    return bitsOf(llvm::maximum(llvm::minimum(element.toFloat(row[0]), element.toFloat(row[2])),
                                element.toFloat(row[1])));
  });
}

TEST_P(MathFloatOps, FusedMultiplyAddRoundsOnce) {
  Snippet snippet = Snippet::uniform("math.fma", 3, element);
  size_t count = sampleCount(100000);
  std::vector<Column> inputs = snippet.inputs(count);
  // Random operands rarely overlap. Move c near the product, and some products near underflow.
  std::mt19937_64 random(1);
  int precision = static_cast<int>(APFloat::semanticsPrecision(*element.semantics));
  auto moveNear = [&](uint64_t &bits, int exponent) {
    APFloat value = element.toFloat(bits);
    exponent += static_cast<int>(random() % (4 * precision)) - 2 * precision;
    if (value.isFiniteNonZero())
      bits = bitsOf(scalbn(value, exponent - ilogb(value), kNearest));
  };
  for (size_t row = inputs[0].size() - count; row < inputs[0].size(); ++row) {
    APFloat a = element.toFloat(inputs[0][row]);
    if (a.isFiniteNonZero() && row % 2)
      moveNear(inputs[1][row], APFloat::semanticsMinExponent(*element.semantics) - ilogb(a));
    APFloat product = a * element.toFloat(inputs[1][row]);
    if (row % 5 == 0)
      inputs[2][row] = bitsOf(-product);
    else if (product.isFiniteNonZero() && row % 5 > 1)
      moveNear(inputs[2][row], ilogb(product));
  }
  expectExact(snippet, inputs, [&](Row row) {
    APFloat value = element.toFloat(row[0]);
    value.fusedMultiplyAdd(element.toFloat(row[1]), element.toFloat(row[2]), kNearest);
    return bitsOf(value);
  });
}

TEST_P(MathFloatOps, ToOtherFloats) {
  for (const Element &to : Element::floats()) {
    if (to.width == element.width)
      continue;
    Snippet snippet =
        Snippet::cast(to.width > element.width ? "arith.extf" : "arith.truncf", element, to);
    std::vector<Column> inputs = inputsFor(snippet);
    // Every tie between two narrow floats, and its neighbours.
    for (uint64_t bits = 0; to.width == 16 && bits < 0x7fff; ++bits) {
      double above = std::min(to.toDouble(bits + 1), 2 * to.toDouble(bits) - to.toDouble(bits - 1));
      uint64_t tie = element.fromDouble((to.toDouble(bits) + (bits ? above : to.toDouble(1))) / 2);
      llvm::append_values(inputs[0], tie - 1, tie, tie + 1);
    }
    expectExact(snippet, inputs, [&](Row row) { return to.fromDouble(element.toDouble(row[0])); });
  }
}

TEST_P(MathFloatOps, FromIntegers) {
  for (const Element &from : Element::integers()) {
    for (bool isSigned : {true, false}) {
      Snippet snippet = Snippet::cast(isSigned ? "arith.sitofp" : "arith.uitofp", from, element);
      expectExact(snippet, inputsFor(snippet), [&](Row row) {
        APFloat value(*element.semantics);
        value.convertFromAPInt(from.toInteger(row[0]), isSigned, kNearest);
        return bitsOf(value);
      });
    }
  }
}

TEST_P(MathFloatOps, ToIntegersSaturates) {
  for (const Element &to : Element::integers()) {
    for (bool isSigned : {true, false}) {
      Snippet snippet = Snippet::cast(isSigned ? "arith.fptosi" : "arith.fptoui", element, to);
      std::vector<Column> inputs = inputsFor(snippet);
      for (double limit : {-0.5, 0.5, 1.0}) {
        uint64_t bits = element.fromDouble(std::ldexp(limit, static_cast<int>(to.width)));
        llvm::append_values(inputs[0], bits - 1, bits, bits + 1);
      }
      expectExact(snippet, inputs, [&](Row row) {
        llvm::APSInt value(to.width, !isSigned);
        bool exact = false;
        element.toFloat(row[0]).convertToInteger(value, APFloat::rmTowardZero, &exact);
        return value.getZExtValue();
      });
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, MathFloatOps, testing::ValuesIn(Element::floats()),
                         [](const auto &info) { return info.param.name; });

TEST(MathNarrowFloats, FunctionsComputeInF32AndRoundOnce) {
  for (const Element &element : {Element::f16(), Element::bf16()}) {
    for (const char *op : {"math.exp", "math.sin", "math.sqrt"}) {
      Snippet snippet = Snippet::uniform(op, 1, element);
      std::vector<Column> inputs = inputsFor(snippet);
      Column widened;
      for (uint64_t bits : inputs[0])
        widened.push_back(Element::f32().fromDouble(element.toDouble(bits)));
      auto got = Compiled(snippet).run(inputs);
      auto wide = Compiled(Snippet::uniform(op, 1, Element::f32())).run({widened});
      for (auto [level, wideLevel] : llvm::zip_equal(got, wide))
        for (size_t row = 0; row < widened.size(); ++row)
          ASSERT_TRUE(element.same(level.values[row], element.fromDouble(Element::f32().toDouble(
                                                          wideLevel.values[row]))))
              << snippet.describe(inputs, row) << " on " << level.cpu;
    }
  }
}

TEST(MathLanes, AnyCountGivesTheBitsOfAScalar) {
  for (const Snippet &snippet : {Snippet::uniform("arith.remf", 2, Element::f16()),
                                 Snippet::uniform("math.sin", 1, Element::f32()),
                                 Snippet::uniform("arith.divsi", 2, Element::integer(64)),
                                 Snippet::cast("arith.truncf", Element::f64(), Element::bf16())}) {
    std::vector<Column> inputs = snippet.inputs(1000);
    Column scalar = Compiled(snippet, 1).run(inputs).back().values;
    for (unsigned lanes : {3, 16, 33, 64}) {
      Column vector = Compiled(snippet, lanes).run(inputs).back().values;
      auto same = [&](uint64_t a, uint64_t b) { return snippet.result.same(a, b); };
      EXPECT_TRUE(std::ranges::equal(scalar, vector, same)) << snippet.text << " in " << lanes;
    }
  }
}

} // namespace
} // namespace fusec::mathtest
