// Checks compiled code against the interpreter on random graphs. See docs/verifying.md.

#include "compiler/backends/halide/Library.h"
#include "compiler/verify/Verify.h"
#include "test/unit/random/Trial.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace fusec::fuzz {
namespace {

Options optionsFor(uint64_t seed) {
  constexpr std::array cpus{"x86-64",
                            "x86-64-v3",
                            "x86-64-v4",
                            "x86-64-v4+avx512vnni+avx512bf16",
                            "x86-64-v4+avx512vnni+avx512bf16+amx-tile+amx-int8+amx-bf16",
                            "x86-64-v3+avxvnni",
                            "aarch64+dotprod+i8mm"};
  Options options;
  // A host that is none of these still runs their schedules.
  options.cpu = cpus[seed % cpus.size()];
  options.threads = 1 + (seed % 4);
  options.fuse = seed % 11 != 0;
  options.verifySteps = true;
  return options;
}

TEST(RandomGraphs, MatchTheInterpreter) { tryGraphs({generateGraph, optionsFor, 300, 5000}); }

TEST(RandomGraphs, MatchTheInterpreterWithControlFlow) {
  tryGraphs({generateControlGraph, optionsFor, 40, 2000});
}

TEST(RandomGraphs, MatchTheInterpreterWithOperandsInBf16) {
  auto rounding = [](uint64_t seed) {
    Options options = optionsFor(seed);
    options.precision = Options::Precision::Bf16;
    if (seed % 4 != 0)
      options.cpu = "x86-64-v4+avx512bf16";
    return options;
  };
  tryGraphs({generateGraph, rounding, 30, 700});
}

TEST(RandomGraphs, StencilsMatchTheInterpreterAndNativeKernels) {
  auto throughHalide = [](uint64_t seed) {
    Options options = optionsFor(seed);
    options.cpu = optionsFor(seed % 3).cpu;
    options.fuse = true;
    options.stencils = Options::Stencils::All;
    return options;
  };
  Coverage coverage = tryGraphs({generateStencilGraph, throughHalide, 20, 500});
  RecordProperty("with_stencils", fmt::to_string(coverage.withStencils));
  RecordProperty("matched_native", fmt::to_string(coverage.matchedNative));
  if (setting("FUSEC_RANDOM_GRAPHS", 20) >= 20)
    EXPECT_GE(coverage.matchedNative, 5U) << halide::findObstacle().value_or(Error("")).what();
}

TEST(RandomGraphs, MatchTheInterpreterOnOpenCl) {
  auto onOpenCl = [](uint64_t seed) {
    return Options{.target = DeviceKind::OpenCl, .fuse = seed % 11 != 0, .verifySteps = true};
  };
  tryGraphs({generateGraph, onOpenCl, 8, 300});
}

TEST(GuardedInputs, AnEmptyRowIsNotRead) {
  RandomGraph graph{R"(
    !t = tensor<4x?xf32, #fuse.sizes<n>>
    func.func @main(%x: !t) -> tensor<4xf32> {
      %first = fuse.view %x (i, j) -> (i, 0) : !t -> !t
      %terms = arith.mulf %first, %x : !t
      %sum = fuse.reduce sum %terms [1] : !t -> tensor<4xf32>
      return %sum : tensor<4xf32>
    })",
                    {{DType::F32, {4, Expr::symbol("n")}}}};
  Program program(modelOf(graph), "empty", {});
  EXPECT_TRUE(verify(program, randomInputs(graph, {{"n", 0}}, 0)).passed);
}

TEST(RandomGraphs, DependOnTheSeedAlone) {
  EXPECT_EQ(generateGraph(7).text, generateGraph(7).text);
  EXPECT_NE(generateGraph(7).text, generateGraph(8).text);
}

} // namespace
} // namespace fusec::fuzz
