// Contractions of 8-bit integers, which must have the interpreter's very bits in each form of code,
// and of bf16.
#include "passes/schedule/cpu/MicroKernel.h"

#include "compiler/verify/Verify.h"
#include "test/unit/random/Trial.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>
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
  bool isBf16 = false;
};

constexpr const char *kAmx = "x86-64-v4+avx512vnni+avx512bf16+amx-tile+amx-int8+amx-bf16";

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
    mlir::Builder types(&context);
    mlir::Type real = bits == 8 ? types.getBF16Type() : types.getF32Type();
    llvm::raw_string_ostream(text)
        << tensorType(sizesOf(letters), matmul.isBf16 ? real : types.getIntegerType(bits));
    return text;
  };
  auto [lhs, rhs, result] = Equation::split(matmul.equation);
  // The prologue turns the zeros of a masked load into something that would show in a sum.
  std::string text = fmt::format(
      R"(
    func.func @main(%a: {0}, %b: {1} {3}) -> {2} {{
      %one = arith.constant dense<{8}> : tensor<{9}>
      %aOnes = fuse.view %one {6} -> () : tensor<{9}> -> {0}
      %bOnes = fuse.view %one {7} -> () : tensor<{9}> -> {1}
      %aPlus = arith.{10} %a, %aOnes : {0}
      %bPlus = arith.{10} %b, %bOnes : {1}
      %sums = fuse.contract "{4}" {5} : {0}, {1} -> {2}
      return %sums : {2}
    }})",
      typeOf(lhs, 8), typeOf(rhs, 8), typeOf(result, 32), matmul.hasWeights ? "{fuse.frozen}" : "",
      matmul.equation, matmul.operands, lhs.size() == 2 ? "(i, j)" : "(h, i, j)",
      rhs.size() == 2 ? "(i, j)" : "(h, i, j)", matmul.isBf16 ? "1.0" : "1",
      matmul.isBf16 ? "bf16" : "i8", matmul.isBf16 ? "addf" : "addi");
  DType type = matmul.isBf16 ? DType::BF16 : DType::I8;
  fuzz::Domain domain = matmul.isBf16 ? fuzz::Domain() : fuzz::Domain{fuzz::Domain::Kind::Wild};
  return {text, {{type, sizesOf(lhs), domain}, {type, sizesOf(rhs), domain}}};
}

void expectRight(const Matmul &matmul, const Options &options) {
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
    {"FirstIsTransposed", {}, "km,kn->mn", "unsigned %aPlus, %b"},
    {"BothSigned", {{'m', 35}, {'k', 70}, {'n', 37}}, "mk,kn->mn", "%a, %b", true},
    {"BothUnsigned", {{'m', 35}, {'k', 70}, {'n', 37}}, "mk,kn->mn", "unsigned %a, unsigned %b"},
});

const auto kBf16Matmuls = std::to_array<Matmul>({
    {"Symbolic", {}, "mk,kn->mn", "%a, %b", false, true},
    {"SecondIsTransposed", {}, "mk,nk->mn", "%aPlus, %bPlus", false, true},
    {"LanesTakeTheRows", {{'k', 132}}, "mk,nk->mn", "%a, %b", false, true},
    {"PackedWeights", {{'k', 1056}, {'n', 123}}, "mk,kn->mn", "%a, %b", true, true},
    {"FirstIsTransposed", {}, "km,kn->mn", "%aPlus, %b", false, true},
    {"PackedOddWeights", {{'m', 40}, {'k', 147}, {'n', 64}}, "mk,kn->mn", "%a, %b", true, true},
});

struct Cpu {
  const char *name;
  const char *spelling;
};

void PrintTo(const Cpu &cpu, std::ostream *stream) { *stream << cpu.name; }

class NarrowMatmuls : public testing::TestWithParam<std::tuple<Cpu, Matmul>> {};

/// A CPU that this machine is not keeps its packing and its tiles, and runs on what is here.
TEST_P(NarrowMatmuls, AreRight) {
  auto [cpu, matmul] = GetParam();
  expectRight(matmul, {.cpu = cpu.spelling, .verifySteps = true});
}

std::string nameOf(const testing::TestParamInfo<NarrowMatmuls::ParamType> &test) {
  return fmt::format("{}_{}", std::get<Cpu>(test.param).name, std::get<Matmul>(test.param).name);
}

const auto kByteCpus = std::to_array<Cpu>({
    {"Sse2", "x86-64"},
    {"Avx2", "x86-64-v3"},
    {"AvxVnni", "x86-64-v3+avxvnni"},
    {"Vnni", kVnni},
    {"Amx", kAmx},
    {"DotProd", "aarch64+dotprod"},
    {"I8mm", "aarch64+dotprod+i8mm"},
});
const auto kBf16Cpus = std::to_array<Cpu>({{"Avx512", "x86-64-v4+avx512bf16"}, {"Amx", kAmx}});

INSTANTIATE_TEST_SUITE_P(Int8, NarrowMatmuls,
                         testing::Combine(testing::ValuesIn(kByteCpus),
                                          testing::ValuesIn(kMatmuls)),
                         nameOf);
INSTANTIATE_TEST_SUITE_P(Bf16, NarrowMatmuls,
                         testing::Combine(testing::ValuesIn(kBf16Cpus),
                                          testing::ValuesIn(kBf16Matmuls)),
                         nameOf);

TEST(NarrowMatmul, IsRightInPlainIr) {
  for (const Cpu &cpu : kByteCpus)
    for (const char *operands : {"unsigned %a, %b", "%a, unsigned %b"})
      expectRight({cpu.name, {{'m', 13}, {'k', 70}, {'n', 37}}, "mk,kn->mn", operands},
                  {.cpu = cpu.spelling, .portableMicroKernels = true});
  for (const Cpu &cpu : kBf16Cpus)
    expectRight(kBf16Matmuls.back(), {.cpu = cpu.spelling, .portableMicroKernels = true});
}

TEST(Bf16Matmul, SkipsZerosThatMeetInfinities) {
  constexpr int64_t kRows = 35;
  constexpr int64_t kDepth = 1001;
  constexpr int64_t kColumns = 70;
  constexpr uint16_t kOne = 0x3f80;
  constexpr uint16_t kInfinity = 0x7f80;
  RandomGraph graph = graphOf({.name = "Skipping",
                               .sizes = {{'m', kRows}, {'k', kDepth}, {'n', kColumns}},
                               .operands = "%a, %b {fuse.skip_zeros}",
                               .isBf16 = true});
  std::vector<Tensor> inputs = {Tensor::allocate(DType::BF16, {kRows, kDepth}),
                                Tensor::allocate(DType::BF16, {kDepth, kColumns})};
  auto *a = static_cast<uint16_t *>(inputs[0].data);
  auto *b = static_cast<uint16_t *>(inputs[1].data);
  std::fill_n(a, kRows * kDepth, kOne);
  std::fill_n(b, kDepth * kColumns, kOne);
  b[901 * kColumns + 40] = kInfinity;
  a[33 * kDepth + 901] = 0;
  for (const Cpu &cpu : kBf16Cpus) {
    Program program(fuzz::modelOf(graph), "skipping", {.cpu = cpu.spelling});
    Tensor result = program.run(inputs).front();
    const auto *sums = static_cast<const float *>(result.data);
    EXPECT_EQ(sums[33 * kColumns + 40], kDepth - 1) << cpu.name;
    EXPECT_EQ(sums[34 * kColumns + 40], INFINITY) << cpu.name;
    EXPECT_EQ(sums[34 * kColumns + 41], kDepth) << cpu.name;
  }
}

TEST(Int8Matmul, IsWidenedWhereNoMicroKernelFits) {
  expectRight({"Widened", {{'m', 13}, {'k', 22}, {'n', 37}}}, {.cpu = "aarch64"});
}

/// Without VNNI, x86 takes a saturating instruction, and splits each pair of weights that sum to
/// more than 128.
TEST(Int8Matmul, IsExactOnEachSideOfTheLimitForSmallWeights) {
  constexpr int64_t kRows = 13;
  constexpr int64_t kDepth = 64;
  constexpr int64_t kColumns = 130;
  RandomGraph graph = graphOf({"Small", {{'m', kRows}, {'k', kDepth}, {'n', kColumns}}});
  for (const char *cpu : {"x86-64-v2", "x86-64-v3", "x86-64-v4"}) {
    Program program(fuzz::modelOf(graph), "small", {.cpu = cpu});
    for (int weight : {64, -64, 65, -65}) {
      std::vector<Tensor> inputs = {Tensor::allocate(DType::I8, {kRows, kDepth}),
                                    Tensor::allocate(DType::I8, {kDepth, kColumns})};
      std::memset(inputs[0].data, 0xff, kRows * kDepth);
      auto *weights = static_cast<int8_t *>(inputs[1].data);
      std::memset(weights, weight < 0 ? -64 : 64, kDepth * kColumns);
      for (int64_t k : {kDepth - 2, kDepth - 1})
        weights[k * kColumns + 70] = static_cast<int8_t>(weight);
      Tensor sums = program.run(inputs).front();
      int others = 255 * (weight < 0 ? -64 : 64);
      EXPECT_EQ(static_cast<const int32_t *>(sums.data)[0], others * kDepth) << cpu;
      EXPECT_EQ(static_cast<const int32_t *>(sums.data)[70],
                others * (kDepth - 2) + 2 * 255 * weight)
          << cpu;
    }
  }
}

/// Against numbers worked out by hand. A saturating instruction would give others.
TEST(Int8Matmul, SumsTheLargestProducts) {
  RandomGraph graph = graphOf({"Largest", {{'m', 2}, {'k', 70001}, {'n', 2}}});
  std::vector<Tensor> inputs = {Tensor::allocate(DType::I8, {2, 70001}),
                                Tensor::allocate(DType::I8, {70001, 2})};
  std::memset(inputs[0].data, 0xff, 2 * 70001);
  std::memset(inputs[1].data, 0x80, 2 * 70001);
  for (const Cpu &cpu : kByteCpus) {
    Program program(fuzz::modelOf(graph), "largest", {.cpu = cpu.spelling});
    EXPECT_EQ(*static_cast<const int32_t *>(program.run(inputs).front().data),
              (int64_t{1} << 32) + int64_t{255} * -128 * 70001)
        << cpu.name;
    EXPECT_TRUE(verify(program, inputs).passed);
  }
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
  EXPECT_EQ(featuresOf("%a, %b", {.cpu = "x86-64-v4+avx512bf16+amx-tile"}), level);
  EXPECT_EQ(featuresOf("unsigned %a, %b", {.cpu = "x86-64-v4"}), level);
  EXPECT_EQ(featuresOf("unsigned %a, %b", {.cpu = rich, .portableMicroKernels = true}), level);
}

} // namespace
} // namespace fusec
