// Contractions of 8-bit integers, which must have the interpreter's very bits in each form of code.
#include "passes/schedule/cpu/MicroKernel.h"

#include "compiler/verify/Verify.h"
#include "runtime/support/CpuFeatures.h"
#include "test/unit/random/Trial.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cstring>

namespace fusec {
namespace {

using fuzz::RandomGraph;

constexpr const char *kVnni = "x86-64-v4+avx512vnni";

struct Matmul {
  const char *name;
  /// Each of m, k and n is a symbol, unless it is given here.
  std::map<char, Expr> sizes;
  const char *equation = "mk,kn->mn";
  const char *operands = "unsigned %a, %b";
  bool hasWeights = false;
};

void PrintTo(const Matmul &matmul, std::ostream *stream) { *stream << matmul.name; }

RandomGraph graphOf(const Matmul &matmul) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<FuseDialect>();
  auto sizesOf = [&](llvm::StringRef letters) {
    return llvm::map_to_vector<4>(letters, [&](char letter) {
      auto given = matmul.sizes.find(letter);
      return given == matmul.sizes.end() ? Expr::symbol(std::string(1, letter)) : given->second;
    });
  };
  auto typeOf = [&](llvm::StringRef letters, unsigned bits) {
    std::string text;
    llvm::raw_string_ostream(text)
        << tensorType(sizesOf(letters), mlir::IntegerType::get(&context, bits));
    return text;
  };
  auto [lhs, rhs, result] = Equation::split(matmul.equation);
  // The prologue turns the zeros of a masked load into something that would show in a sum.
  std::string text = fmt::format(
      R"(
    func.func @main(%a: {0}, %b: {1} {3}) -> {2} {{
      %one = arith.constant dense<1> : tensor<i8>
      %aOnes = fuse.view %one {6} -> () : tensor<i8> -> {0}
      %bOnes = fuse.view %one {7} -> () : tensor<i8> -> {1}
      %aPlus = arith.addi %a, %aOnes : {0}
      %bPlus = arith.addi %b, %bOnes : {1}
      %sums = fuse.contract "{4}" {5} : {0}, {1} -> {2}
      return %sums : {2}
    }})",
      typeOf(lhs, 8), typeOf(rhs, 8), typeOf(result, 32), matmul.hasWeights ? "{fuse.frozen}" : "",
      matmul.equation, matmul.operands, lhs.size() == 2 ? "(i, j)" : "(h, i, j)",
      rhs.size() == 2 ? "(i, j)" : "(h, i, j)");
  fuzz::Domain wild{fuzz::Domain::Kind::Wild};
  return {text, {{DType::I8, sizesOf(lhs), wild}, {DType::I8, sizesOf(rhs), wild}}};
}

void expectExact(const Matmul &matmul, const Options &options) {
  RandomGraph graph = graphOf(matmul);
  Program program(fuzz::modelOf(graph), matmul.name, options);
  // Each variant, each remainder of a group, and several blocks along each axis.
  constexpr std::array<std::array<int64_t, 3>, 7> kSizes = {{{1, 67, 70},
                                                             {5, 1, 33},
                                                             {19, 130, 131},
                                                             {70, 1101, 21},
                                                             {197, 8, 203},
                                                             {3, 1500, 17},
                                                             {2, 0, 3}}};
  for (auto [m, k, n] : kSizes) {
    // One seed, since weights must not change.
    std::vector<Tensor> inputs = fuzz::randomInputs(graph, {{"m", m}, {"k", k}, {"n", n}}, 1);
    if (matmul.hasWeights)
      inputs.back() = fuzz::randomInputs(graph, {{"m", 1}}, 1).back();
    VerifyReport report = verify(program, inputs);
    const Check &output = report.outputs.front();
    EXPECT_TRUE(report.passed) << m << " x " << k << " x " << n << ": " << output.actual
                               << " in place of " << output.expected;
    EXPECT_EQ(output.unjudged, 0);
    if (matmul.sizes.contains('m'))
      break;
  }
}

const auto kMatmuls = std::to_array<Matmul>({
    {"Symbolic"},
    {"WholeGroups", {{'k', Expr::symbol("k") * 4}}},
    {"Odd", {{'m', 13}, {'k', 1031}, {'n', 37}}},
    {"SecondIsUnsigned", {{'m', 13}, {'k', 22}, {'n', 37}}, "mk,kn->mn", "%a, unsigned %b"},
    {"SecondIsTransposed", {}, "mk,nk->mn", "unsigned %aPlus, %bPlus"},
    {"LanesTakeTheRows", {{'k', 132}}, "mk,nk->mn"},
    {"ResultIsTransposed", {{'m', 40}, {'k', 7}, {'n', 9}}, "km,kn->nm", "unsigned %aPlus, %bPlus"},
    {"Batched", {{'b', 3}, {'m', 7}, {'k', 30}, {'n', 20}}, "bmk,bkn->bmn"},
    {"PackedWeights", {{'k', 1030}, {'n', 123}}, "mk,kn->mn", "unsigned %a, %b", true},
    {"PackedTransposedWeights", {{'k', 64}, {'n', 20}}, "mk,nk->mn", "%a, unsigned %b", true},
});

class Int8Matmuls : public testing::TestWithParam<Matmul> {};

TEST_P(Int8Matmuls, AreExactWithVnni) {
  if (!hostHas("avx512vnni"))
    GTEST_SKIP() << "this CPU lacks AVX512-VNNI";
  expectExact(GetParam(), {.cpu = kVnni, .verifySteps = true});
}

TEST_P(Int8Matmuls, AreExactInPortableCode) {
  expectExact(GetParam(), {.cpu = kVnni, .portableMicroKernels = true});
}

INSTANTIATE_TEST_SUITE_P(, Int8Matmuls, testing::ValuesIn(kMatmuls),
                         testing::PrintToStringParamName());

TEST(Int8Matmul, IsWidenedWhereNoMicroKernelFits) {
  Matmul matmul{"Widened", {{'m', 13}, {'k', 22}, {'n', 37}}};
  expectExact(matmul, {.cpu = "x86-64-v3"});
  for (const char *operands : {"%a, %b", "unsigned %a, unsigned %b"}) {
    matmul.operands = operands;
    expectExact(matmul, {.cpu = kVnni});
  }
}

/// Against numbers worked out by hand. A saturating instruction would give others.
TEST(Int8Matmul, SumsTheLargestProducts) {
  RandomGraph graph = graphOf({"Largest", {{'m', 2}, {'k', 70001}, {'n', 2}}});
  std::vector<Tensor> inputs = {Tensor::allocate(DType::I8, {2, 70001}),
                                Tensor::allocate(DType::I8, {70001, 2})};
  std::memset(inputs[0].data, 0xff, 2 * 70001);
  std::memset(inputs[1].data, 0x80, 2 * 70001);
  Program program(fuzz::modelOf(graph), "largest", {.cpu = kVnni});
  EXPECT_EQ(*static_cast<const int32_t *>(program.run(inputs).front().data),
            (int64_t{1} << 32) + int64_t{255} * -128 * 70001);
  EXPECT_TRUE(verify(program, inputs).passed);
}

TEST(MicroKernels, AddOnlyTheFeaturesThatTheyUseToAPlan) {
  auto featuresOf = [](const char *operands, const Options &options) {
    Matmul matmul{"Features", {{'m', 2}, {'k', 8}, {'n', 2}}, "mk,kn->mn", operands};
    Program program(fuzz::modelOf(graphOf(matmul)), matmul.name, options);
    return program.general().completePlan().cpuFeatures;
  };
  const char *rich = "x86-64-v4+avx512vnni+avx512bf16+amx-tile";
  std::vector<std::string> level = findTarget("x86-64-v4")->features.names();
  EXPECT_EQ(featuresOf("unsigned %a, %b", {.cpu = rich}), findTarget(kVnni)->features.names());
  EXPECT_EQ(featuresOf("%a, %b", {.cpu = rich}), level);
  EXPECT_EQ(featuresOf("unsigned %a, %b", {.cpu = "x86-64-v4"}), level);
  EXPECT_EQ(featuresOf("unsigned %a, %b", {.cpu = rich, .portableMicroKernels = true}), level);
}

} // namespace
} // namespace fusec
