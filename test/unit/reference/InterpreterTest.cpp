// The interpreter judges everything else, so here it is held to values worked out by other means.

#include "compiler/interpreter/Interpreter.h"

#include "compiler/verify/Compare.h"
#include "dialects/fuse/Fuse.h"
#include "runtime/support/Error.h"
#include "runtime/support/Interrupt.h"

#include "mlir/Parser/Parser.h"
#include "llvm/ADT/APFloat.h"

#include <gtest/gtest.h>

#include <random>

namespace fusec::reference {
namespace {

using enum DType;

Tensor floats(DType type, const std::vector<double> &values,
              const std::optional<Sizes> &sizes = {}) {
  Tensor tensor = Tensor::allocate(type, sizes.value_or(Sizes{std::ssize(values)}));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    storeFloat(tensor, i, roundTo(type, values[i]));
  return tensor;
}

Tensor integers(DType type, const std::vector<int64_t> &values,
                const std::optional<Sizes> &sizes = {}) {
  Tensor tensor = Tensor::allocate(type, sizes.value_or(Sizes{std::ssize(values)}));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    storeInteger(tensor, i, values[i]);
  return tensor;
}

std::string typeOf(DType type, const Sizes &sizes) {
  std::string text = "tensor<";
  for (int64_t size : sizes)
    text += fmt::format("{}x", size);
  return text + std::string(type == Bool ? "i1" : toString(type)) + ">";
}

Bounded runFunction(const std::string &text, const std::vector<Tensor> &inputs,
                    const Environment &environment = {}) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<FuseDialect, mlir::func::FuncDialect>();
  auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context, "test.mlir");
  if (!module)
    fail("cannot parse {}", text);
  auto function = llvm::cast<mlir::func::FuncOp>(module->getBody()->front());
  return interpret(function.front(), inputs, environment).front();
}

/// Runs `body`, which takes %a, %b and %c and defines %r. !A is the type of %a, and so on.
Bounded run(const std::string &body, const std::vector<Tensor> &inputs, DType resultType,
            const std::optional<Sizes> &resultSizes = {}) {
  std::string aliases;
  std::vector<std::string> arguments;
  for (auto [i, input] : llvm::enumerate(inputs)) {
    aliases += fmt::format("!{:c} = {}\n", 'A' + i, typeOf(input.type, input.sizes));
    arguments.push_back(fmt::format("%{:c}: !{:c}", 'a' + i, 'A' + i));
  }
  return runFunction(fmt::format("{}!R = {}\nfunc.func @f({}) -> !R {{\n{}\nreturn %r : !R\n}}",
                                 aliases,
                                 typeOf(resultType, resultSizes.value_or(inputs.front().sizes)),
                                 fmt::join(arguments, ", "), body),
                     inputs);
}

Bounded binary(const std::string &op, const Tensor &a, const Tensor &b) {
  return run("%r = " + op + " %a, %b : !A", {a, b}, a.type);
}

Bounded convert(const std::string &op, const Tensor &a, DType type) {
  return run("%r = " + op + " %a : !A to !R", {a}, type);
}

/// The elements as text, in which -0 and NaN compare as they should. "?" is unknown, and "~" marks
/// a value that has bounds.
std::string show(const Bounded &tensor) {
  std::vector<std::string> elements;
  for (int64_t i = 0; i < tensor.count(); ++i) {
    if (!isFloat(tensor.type())) {
      Integer x = tensor.integer(i);
      elements.push_back(x.known ? fmt::to_string(x.value) : "?");
    } else if (Real x = tensor.real(i); !x.isKnown()) {
      elements.emplace_back("?");
    } else {
      elements.push_back(
          std::isnan(x.value) ? "nan" : fmt::format("{}{}", x.isExact() ? "" : "~", x.value));
    }
  }
  return fmt::to_string(fmt::join(elements, " "));
}

void expectError(const char *part, llvm::function_ref<void()> action) {
  try {
    action();
    ADD_FAILURE() << "no error with: " << part;
  } catch (const Error &error) {
    EXPECT_TRUE(llvm::StringRef(error.what()).contains(part)) << error.what();
  }
}

TEST(Numbers, NarrowFloatsAgreeWithAPFloat) {
  std::mt19937_64 engine(1);
  for (auto [type, semantics] :
       {std::pair(F16, &llvm::APFloat::IEEEhalf()), std::pair(BF16, &llvm::APFloat::BFloat())}) {
    for (uint64_t bits = 0; bits < 0x10000; ++bits) {
      llvm::APFloat narrow(*semantics, llvm::APInt(16, bits));
      double x = fromBits(type, bits);
      ASSERT_TRUE(Real::exactly(narrow.convertToDouble()).admits(x)) << bits;
      if (!narrow.isFinite())
        continue;
      ASSERT_EQ(toBits(type, x), bits);
      double tie = x + (formatOf(type).ulp(x) / 2);
      for (double y : {tie, std::nextafter(tie, 0.0), std::nextafter(tie, 2 * tie),
                       x * (1 + (static_cast<double>(engine() % 1000) / 1000))}) {
        llvm::APFloat expected(y);
        bool inexact = false;
        expected.convert(*semantics, llvm::APFloat::rmNearestTiesToEven, &inexact);
        ASSERT_EQ(toBits(type, roundTo(type, y)), expected.bitcastToAPInt().getZExtValue()) << y;
      }
    }
  }
}

TEST(Interpreter, RoundsEachOpInItsType) {
  EXPECT_EQ(show(binary("arith.addf", floats(F16, {2048, 2050, 65504, -0.0}),
                        floats(F16, {1, 1, 16, -0.0}))),
            "2048 2052 inf -0");
  // Rounding through f32, or through f64, would land on a tie and then go the wrong way.
  EXPECT_EQ(show(convert("arith.sitofp", integers(I64, {(1L << 60) + (1L << 52) + 1}), BF16)),
            fmt::to_string(0x1.02p60));
  EXPECT_EQ(
      show(run("%r = math.fma %a, %b, %c : !A",
               {floats(BF16, {1.5}), floats(BF16, {1 + 0x1p-7}), floats(BF16, {-0x1p-100})}, BF16)),
      "1.5078125");
}

TEST(Interpreter, KeepsNanAndSignedZero) {
  Tensor a = floats(F32, {NAN, 1, -0.0, -5.5});
  Tensor b = floats(F32, {1, NAN, 0, 2});
  EXPECT_EQ(show(binary("arith.maximumf", a, b)), "nan nan 0 2");
  EXPECT_EQ(show(binary("arith.minimumf", a, b)), "nan nan -0 -5.5");
  EXPECT_EQ(show(binary("arith.maxnumf", a, b)), "1 1 ~0 2");
  EXPECT_EQ(show(binary("arith.remf", a, b)), "nan nan nan -1.5");
  EXPECT_EQ(show(binary("math.copysign", a, b)), "nan ~1 0 5.5");
  EXPECT_EQ(show(run("%r = arith.cmpf ole, %a, %b : !A", {a, b}, Bool)), "0 0 -1 -1");
  EXPECT_EQ(show(run("%r = arith.cmpf une, %a, %b : !A", {a, b}, Bool)), "-1 -1 0 -1");
}

TEST(Interpreter, DefinesWhatArithLeavesOpen) {
  Tensor a = integers(I8, {-128, -7, 7, -1});
  Tensor b = integers(I8, {-1, 2, -2, 8});
  EXPECT_EQ(show(binary("arith.divsi", a, b)), "-128 -3 -3 0");
  EXPECT_EQ(show(binary("arith.remsi", a, b)), "0 -1 1 -1");
  EXPECT_EQ(show(binary("arith.floordivsi", a, b)), "-128 -4 -4 -1");
  EXPECT_EQ(show(binary("arith.ceildivsi", a, b)), "-128 -3 -3 0");
  EXPECT_EQ(show(binary("arith.ceildivui", a, b)), "1 125 1 32");
  EXPECT_EQ(show(binary("arith.shli", a, b)), "0 -28 0 0");
  EXPECT_EQ(show(binary("arith.shrsi", a, b)), "-1 -2 0 -1");
  EXPECT_EQ(show(binary("arith.shrui", a, b)), "0 62 0 0");
  EXPECT_EQ(show(binary("math.ipowi", integers(I32, {1, -1, -1, 2, 0, 3}),
                        integers(I32, {-5, -5, -4, -1, 0, 21}))),
            "1 -1 1 0 1 1870418611");
  Tensor x = floats(F32, {NAN, -1e30, 1e30, -1.9});
  EXPECT_EQ(show(convert("arith.fptosi", x, I64)), "0 -9223372036854775808 9223372036854775807 -1");
  EXPECT_EQ(show(convert("arith.fptoui", x, I64)), "0 0 -1 0");
}

TEST(Interpreter, TakesAnyNonZeroByteAsTrue) {
  Tensor mask = integers(I8, {0, 1, 2, -128});
  mask.type = Bool;
  EXPECT_EQ(show(convert("arith.extui", mask, I32)), "0 1 1 1");
}

TEST(Interpreter, ReportsFaultsWithTheirPlace) {
  expectError("test.mlir:5:6: integer division by zero",
              [] { binary("arith.remui", integers(I32, {1}), integers(I32, {0})); });
  auto gather = [](const char *wrap, int64_t index) {
    return show(run(fmt::format("%r = fuse.gather {} %a[%b] : !A[!B] -> !R", wrap),
                    {floats(F32, {5, 6, 7}), integers(I64, {index})}, F32, Sizes{1}));
  };
  EXPECT_EQ(gather("wrap", -3), "5");
  expectError("index -4 is out", [&] { gather("wrap", -4); });
  EXPECT_THROW(gather("", -1), Error);
  EXPECT_THROW(gather("", 3), Error);
}

TEST(Interpreter, MovesElementsUnderSymbolicSizes) {
  const char *text = R"(
    !in = tensor<?x2xi64, #fuse.sizes<n>>
    !flat = tensor<?xi64, #fuse.sizes<2 * n>>
    !out = tensor<?xi64, #fuse.sizes<2 * n + 2>>
    func.func @f(%x: !in) -> !out {
      fuse.require n le 3, "too many rows"
      %flat = fuse.view %x (k) -> (k mod n, k floordiv n) : !in -> !flat
      %tail = fuse.iota (i) -> (i - n) : tensor<2xi64>
      %r = fuse.concat 0 %flat, %tail : !flat, tensor<2xi64> -> !out
      return %r : !out
    })";
  Tensor x = integers(I64, {1, 2, 3, 4, 5, 6}, Sizes{3, 2});
  EXPECT_EQ(show(runFunction(text, {x}, {{{"n", 3}}})), "1 3 5 2 4 6 -3 -2");
  x.strides = {0, 3};
  EXPECT_EQ(show(runFunction(text, {x}, {{{"n", 3}}})), "1 1 1 4 4 4 -3 -2");
  EXPECT_EQ(show(runFunction(text, {integers(I64, {}, Sizes{0, 2})}, {{{"n", 0}}})), "0 1");
  x.sizes = {4, 2};
  expectError("too many rows", [&] { runFunction(text, {x}, {{{"n", 4}}}); });
}

TEST(Interpreter, Reduces) {
  auto reduce = [](const char *combiner, const Tensor &x) {
    return show(
        run(fmt::format("%r = fuse.reduce {} %a [0] : !A -> !R", combiner), {x}, x.type, Sizes{2}));
  };
  Tensor x = integers(I8, {100, -1, 100, 3}, Sizes{2, 2});
  EXPECT_EQ(reduce("sum", x), "-56 2");
  EXPECT_EQ(reduce("product", x), "16 -3");
  EXPECT_EQ(reduce("max", x), "100 3");
  EXPECT_EQ(reduce("umax", x), "100 -1");
  EXPECT_EQ(reduce("min", integers(I8, {}, Sizes{0, 2})), "127 127");
  EXPECT_EQ(reduce("max", floats(F32, {}, Sizes{0, 2})), "-inf -inf");
  EXPECT_EQ(reduce("sum", floats(F32, {}, Sizes{0, 2})), "0 0");
  EXPECT_EQ(reduce("max", floats(F32, {-0.0, NAN, 0, 1}, Sizes{2, 2})), "0 nan");
  EXPECT_EQ(reduce("sum", floats(F32, {1, kInfinity, 2, -kInfinity}, Sizes{2, 2})), "~3 nan");
  EXPECT_EQ(reduce("sum", floats(F32, {3e38, kInfinity, -3e38, 1}, Sizes{2, 2})), "? inf");
  EXPECT_EQ(reduce("product", floats(F32, {3, 1e30, -2, 1e30}, Sizes{2, 2})), "~-6 ?");
}

TEST(Interpreter, Contracts) {
  const char *body = R"(%r = fuse.contract "kbm,bk->mb" %a, %b : !A, !B -> !R)";
  EXPECT_EQ(show(run(body,
                     {integers(I32, {1, 2, 3, 4, 5, 6, 7, 8}, Sizes{2, 2, 2}),
                      integers(I32, {1, 10, 100, 1000}, Sizes{2, 2})},
                     I32, Sizes{2, 2})),
            "51 7300 62 8400");
  EXPECT_EQ(show(run(body,
                     {floats(F32, {1, 2, 3, 4, 5, 6, 7, kInfinity}, Sizes{2, 2, 2}),
                      floats(F32, {1, 10, 100, 0}, Sizes{2, 2})},
                     F32, Sizes{2, 2})),
            "~51 ~300 ~62 nan");
}

TEST(Bounds, AllowAnElementaryFunctionFourUlps) {
  Real e = run("%r = math.exp %a : !A", {floats(F32, {1})}, F32).real(0);
  EXPECT_EQ(e.value, std::numbers::e_v<float>);
  EXPECT_EQ(e.upper - e.value, 4 * 0x1p-22);
  EXPECT_EQ(e.value - e.lower, 4 * 0x1p-22);
  Real zero = run("%r = math.sin %a : !A", {floats(F64, {-0.0})}, F64).real(0);
  EXPECT_TRUE(zero.admits(-0.0));
  EXPECT_FALSE(zero.admits(0.0));
}

TEST(Bounds, LeaveOnlyWhatIsNearAJumpUndecided) {
  auto afterExp = [](const std::string &op, DType type) {
    return show(run("%e = math.exp2 %a : !A\n" + op, {floats(F32, {1, 1.5})}, type));
  };
  EXPECT_EQ(afterExp("%r = arith.fptosi %e : !A to !R", I32), "? 2");
  EXPECT_EQ(afterExp("%r = math.floor %e : !A", F32), "~2 2");
  EXPECT_EQ(afterExp("%r = arith.truncf %e : !A to !R", BF16), "2 2.828125");
  EXPECT_EQ(afterExp("%two = arith.constant dense<2.0> : !A\n"
                     "%r = arith.cmpf ogt, %e, %two : !A",
                     Bool),
            "? -1");
  EXPECT_EQ(afterExp("%two = arith.constant dense<2.0> : !A\n"
                     "%d = arith.subf %two, %e : !A\n%r = math.sqrt %d : !A",
                     F32),
            "? nan");
}

TEST(Bounds, TellAChunkedSumFromASequentialOne) {
  constexpr int count = 1 << 17;
  constexpr int chunk = 128;
  Real sum = run("%r = fuse.reduce sum %a [0] : !A -> !R",
                 {floats(F32, std::vector<double>(count, 0.1))}, F32, Sizes{})
                 .real(0);
  auto sequential = [](int terms) {
    float total = 0;
    for (int i = 0; i < terms; ++i)
      total += 0.1F;
    return total;
  };
  EXPECT_TRUE(sum.admits(sequential(chunk) * count / chunk));
  EXPECT_FALSE(sum.admits(sequential(count)));
}

TEST(Compare, FindsOneWrongBit) {
  Bounded expected(floats(F32, {1, 0, NAN, 4}, Sizes{2, 2}));
  auto judge = [&](const std::vector<double> &values) {
    Check check;
    compare(floats(F32, values, Sizes{2, 2}), expected, 0, check);
    return check;
  };
  EXPECT_TRUE(judge({1, 0, -NAN, 4}).passed);
  EXPECT_FALSE(judge({1, -0.0, NAN, 4}).passed);
  EXPECT_FALSE(judge({NAN, 0, NAN, 4}).passed);
  EXPECT_FALSE(judge({1, 0, 3, 4}).passed);
  Check check = judge({1 + 0x1p-23, 0, NAN, 4.5});
  EXPECT_FALSE(check.passed);
  EXPECT_EQ(check.wrong, 2);
  EXPECT_EQ(check.index, (Sizes{1, 1}));
  EXPECT_EQ(check.error, 0.5);
  EXPECT_EQ(check.actual, "4.5");
  EXPECT_EQ(check.expected, "4");
}

TEST(Interpreter, StacksTheStepsOfALoop) {
  const char *body = R"(
    %zero = arith.constant dense<0> : tensor<i64>
    %last, %r = fuse.loop "t" to 4 (%zero : tensor<i64>) -> tensor<i64>, !R {
    ^bb0(%sum: tensor<i64>):
      %x = fuse.view %a () -> (3 - t) : !A -> tensor<i64>
      %next = arith.addi %sum, %x : tensor<i64>
      fuse.yield %next, %next : tensor<i64>, tensor<i64>
    })";
  Bounded sums = run(body, {integers(I64, {1, 20, 300, 4000})}, I64);
  for (auto [position, expected] : llvm::enumerate(std::array{4000, 4300, 4320, 4321}))
    EXPECT_EQ(sums.integer(static_cast<int64_t>(position)).value, expected);
}

TEST(Interpreter, RefusesANegativeSizeFromData) {
  const char *body = R"(
    fuse.read_sizes ["k"] = %a : !A
    %r = fuse.iota (i) -> (2 * k) : !R)";
  EXPECT_EQ(run(body, {integers(I64, {3})}, I64).integer(0).value, 6);
  EXPECT_THROW(run(body, {integers(I64, {-3})}, I64), Error);
}

TEST(Interpreter, CanBeInterruptedInAnEndlessLoop) {
  const char *body = R"(
    %true = arith.constant dense<true> : tensor<i1>
    %r = fuse.loop "t" while %true (%a : !A) -> !R {
    ^bb0(%same: !A):
      fuse.yield %true, %same : tensor<i1>, !A
    })";
  int checks = 0;
  setInterruptCheck([](void *count) -> int { return ++*static_cast<int *>(count) > 1000; },
                    &checks);
  EXPECT_THROW(run(body, {integers(I64, {1})}, I64), Interrupted);
  setInterruptCheck(nullptr, nullptr);
}

TEST(Compare, CountsWhatItCannotJudge) {
  Bounded expected(U64, {2});
  expected.set(0, Integer{5, false});
  expected.set(1, Integer{-1});
  Check check;
  compare(integers(U64, {6, -2}), expected, 0, check);
  EXPECT_EQ(check.unjudged, 1);
  EXPECT_EQ(check.wrong, 1);
  EXPECT_EQ(check.actual, "18446744073709551614");
}

TEST(Compare, RejectsOtherSizes) {
  Check check;
  compare(floats(F32, {1}), Bounded(floats(F32, {1, 1})), 0, check);
  EXPECT_FALSE(check.passed);
  EXPECT_EQ(check.actual, "f32[1]");
}

} // namespace
} // namespace fusec::reference
