// The integer ops that need guards, at every width, against arithmetic too wide to overflow.
#include "test/unit/math/Harness.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

using llvm::APInt;

namespace fusec::mathtest {
namespace {

/// Takes operands extended to 128 bits. Its result is cut to the op's width.
using Reference = llvm::function_ref<std::optional<APInt>(const APInt &, const APInt &)>;

class MathIntegerOps : public testing::TestWithParam<Element> {
protected:
  /// Checks `text` with a variable `%b`, and with `%k` in its place for some constants.
  void expectBinary(const std::string &text, bool isSigned, Reference reference,
                    std::initializer_list<int> constants = {}) const {
    auto expected = [&](uint64_t a, uint64_t b) -> std::optional<uint64_t> {
      auto extend = [&](uint64_t bits) {
        return isSigned ? element.toInteger(bits).sext(128) : element.toInteger(bits).zext(128);
      };
      std::optional<APInt> result = reference(extend(a), extend(b));
      return result ? std::optional(result->trunc(element.width).getZExtValue()) : std::nullopt;
    };
    Snippet snippet = {text + " %a, %b : $r", {element, element}, element};
    expectExact(snippet, snippet.inputs(sampleCount(2000)),
                [&](Row row) { return expected(row[0], row[1]); });
    // One width is enough to see which guards a constant drops.
    for (int constant : element.width == 32 ? constants : std::initializer_list<int>()) {
      snippet = {fmt::format("%k = arith.constant $({}) : $r\n{} %a, %k : $r", constant, text),
                 {element},
                 element};
      expectExact(snippet, snippet.inputs(100),
                  [&](Row row) { return expected(row[0], constant); });
    }
  }

  const Element &element = GetParam();
};

TEST_P(MathIntegerOps, Division) {
  using enum APInt::Rounding;
  for (auto [op, isSigned, rounding] : {std::tuple{"divsi", true, TOWARD_ZERO},
                                        {"floordivsi", true, DOWN},
                                        {"ceildivsi", true, UP},
                                        {"divui", false, DOWN},
                                        {"ceildivui", false, UP}}) {
    auto quotient = [&](const APInt &a, const APInt &b) {
      return b.isZero() ? std::nullopt
                        : std::optional(llvm::APIntOps::RoundingSDiv(a, b, rounding));
    };
    expectBinary(fmt::format("%r = arith.{}", op), isSigned, quotient, {-1, 0, 7});
  }
}

TEST_P(MathIntegerOps, Remainder) {
  auto remainder = [](const APInt &a, const APInt &b) {
    return b.isZero() ? std::nullopt : std::optional(a.srem(b));
  };
  expectBinary("%r = arith.remsi", true, remainder, {-1, 0, 7});
  expectBinary("%r = arith.remui", false, remainder, {-1, 0, 7});
}

TEST_P(MathIntegerOps, Shifts) {
  auto count = [](const APInt &b) { return b.getLimitedValue(127); };
  auto right = [&](const APInt &a, const APInt &b) { return a.ashr(count(b)); };
  expectBinary("%r = arith.shli", false, [&](auto &a, auto &b) { return a.shl(count(b)); },
               {31, 32});
  expectBinary("%r = arith.shrui", false, right, {31, 32});
  expectBinary("%r = arith.shrsi", true, right, {31, 32, -1});
}

TEST_P(MathIntegerOps, ExtendedProducts) {
  auto high = [&](const APInt &a, const APInt &b) { return (a * b).lshr(element.width); };
  expectBinary("%low, %r = arith.mulsi_extended", true, high);
  expectBinary("%low, %r = arith.mului_extended", false, high);
}

TEST_P(MathIntegerOps, Power) {
  auto power = [](const APInt &base, const APInt &exponent) {
    if (exponent.isNonNegative())
      return llvm::APIntOps::pow(base, exponent.getSExtValue());
    if (base.abs().isOne())
      return exponent[0] ? base : base.abs();
    return APInt::getZero(128);
  };
  expectBinary("%r = math.ipowi", true, power, {-3, 0, 1, 2, 11});
}

INSTANTIATE_TEST_SUITE_P(, MathIntegerOps, testing::ValuesIn(Element::integers()),
                         [](const auto &info) { return info.param.name; });

} // namespace
} // namespace fusec::mathtest
