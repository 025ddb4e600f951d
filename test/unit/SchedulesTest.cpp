// One graph for each way to share work among threads. Each must be right, and give the same bits
// with any number of threads.
#include "compiler/driver/Program.h"
#include "compiler/report/SampleInputs.h"
#include "compiler/verify/Compare.h"
#include "compiler/verify/Verify.h"
#include "runtime/plan/Steps.h"
#include "runtime/support/Error.h"

#include <gtest/gtest.h>

#include <cmath>

namespace fusec {
namespace {

std::unique_ptr<Program> compileText(llvm::StringRef text, unsigned threads,
                                     const char *cpu = "x86-64-v3") {
  Options options;
  options.cpu = cpu;
  options.threads = threads;
  options.verifySteps = true;
  return std::make_unique<Program>(
      readModel(llvm::MemoryBuffer::getMemBufferCopy(text, "test.mlir")), "test.mlir", options);
}

std::vector<Tensor> inputsFor(const Program &program, std::map<std::string, int64_t> sizes = {}) {
  SampleRequest request{.symbols = std::move(sizes), .withValues = true};
  request.given.resize(program.general().executable().plan().inputs.size());
  return sampleInputs(program, request).inputs;
}

struct Case {
  const char *name;
  /// Part of the scheduled IR, which shows that the case tests what it is meant to.
  const char *schedule;
  const char *text;
  const char *cpu = "x86-64-v3";
};

void PrintTo(const Case &example, std::ostream *stream) { *stream << example.name; }

constexpr std::array kCases = {
    Case{"OneLongRow", "split = true", R"(
      !t = tensor<200003xf32>
      func.func @f(%x: !t) -> !t {
        %y = fuse.composite "softmax"(%x) {axes = array<i64: 0>} : (!t) -> !t
        return %y : !t
      })"},
    Case{"FewLongColumns", "split = true", R"(
      !t = tensor<20001x21xf32>
      func.func @f(%x: !t) -> tensor<21xf32> {
        %y = fuse.composite "variance"(%x) {axes = array<i64: 0>} : (!t) -> tensor<21xf32>
        return %y : tensor<21xf32>
      })"},
    Case{"RowsAndColumns", "split = true", R"(
      !t = tensor<1001x203xbf16>
      func.func @f(%x: !t) -> (tensor<1001xbf16>, tensor<203xbf16>) {
        %rows = fuse.reduce sum %x [1] : !t -> tensor<1001xbf16>
        %columns = fuse.reduce sum %x [0] : !t -> tensor<203xbf16>
        return %rows, %columns : tensor<1001xbf16>, tensor<203xbf16>
      })"},
    Case{"ScatterAdd", "split = true", R"(
      !t = tensor<40001x3xf32>
      !i = tensor<40001x3xi64>
      func.func @f(%sums: tensor<50x3xf32>, %x: !t) -> tensor<50x3xf32> {
        %square = fuse.iota (i, c) -> (i * i) : !i
        %count = arith.constant dense<50> : !i
        %bin = arith.remui %square, %count : !i
        %axis = fuse.iota (i, c) -> (c) : !i
        %y = fuse.scatter sum %sums[%bin, %axis], %x : tensor<50x3xf32>[!i, !i], !t
        return %y : tensor<50x3xf32>
      })"},
    Case{"ShortRows", "cpu_short_rows<axis = 0, lanes = 8,", R"(
      !t = tensor<5003x11xf32>
      func.func @f(%x: !t) -> !t {
        %y = fuse.composite "log_softmax"(%x) {axes = array<i64: 1>} : (!t) -> !t
        return %y : !t
      })"},
    Case{"Transpose", "other_axis = 0, task_lines = 32>", R"(
      func.func @f(%x: tensor<301x517xf16>) -> tensor<517x301xf16> {
        %y = fuse.view %x (i, j) -> (j, i) : tensor<301x517xf16> -> tensor<517x301xf16>
        return %y : tensor<517x301xf16>
      })"},
    Case{"Scan", "scan_0", R"(
      func.func @f(%x: tensor<33x4099xf32>) -> tensor<33x4099xf32> {
        %y = fuse.scan sum %x [1] : tensor<33x4099xf32>
        return %y : tensor<33x4099xf32>
      })"},
    Case{"IndependentKernels", "map_2", R"(
      func.func @f(%a: tensor<30001xf32>, %b: tensor<7xf32>, %c: tensor<9000xf64>)
          -> (tensor<30001xf32>, tensor<7xf32>, tensor<9000xf64>) {
        %x = math.exp %a : tensor<30001xf32>
        %y = math.exp %b : tensor<7xf32>
        %z = math.exp %c : tensor<9000xf64>
        return %x, %y, %z : tensor<30001xf32>, tensor<7xf32>, tensor<9000xf64>
      })"},
    Case{"Attention", "fuse.chain", R"(
      !t = tensor<2x203x16xf32>
      !s = tensor<2x203x203xf32>
      func.func @f(%q: !t, %k: !t, %v: !t) -> !t {
        %scores = fuse.contract "bmk,bnk->bmn" %q, %k : !t, !t -> !s
        %capped = math.tanh %scores : !s
        %weights = fuse.composite "softmax"(%capped) {axes = array<i64: 2>} : (!s) -> !s
        %y = fuse.contract "bmn,bnk->bmk" %weights, %v : !s, !t -> !t
        return %y : !t
      })"},
    Case{"FewRowsOfALinearLayer", "swapped = true", R"(
      func.func @f(%x: tensor<11x901xf32>, %w: tensor<403x901xf32>) -> tensor<11x403xf32> {
        %y = fuse.contract "mk,nk->mn" %x, %w : tensor<11x901xf32>, tensor<403x901xf32> -> tensor<11x403xf32>
        return %y : tensor<11x403xf32>
      })"},
    Case{"TwoVectorsOfRowsOfALinearLayer",
         "lanes = 16, tile_vectors = 2, tile_rows = 12, block_rows = 192, block_columns = 64, "
         "block_depth = 192, swapped = true",
         R"(
      func.func @f(%x: tensor<45x301xf32>, %w: tensor<403x301xf32>) -> tensor<45x403xf32> {
        %y = fuse.contract "mk,nk->mn" %x, %w : tensor<45x301xf32>, tensor<403x301xf32> -> tensor<45x403xf32>
        return %y : tensor<45x403xf32>
      })",
         "x86-64-v4"},
    Case{"WideTiles", "lanes = 16, tile_vectors = 4", R"(
      func.func @f(%x: tensor<203x301xf32>, %w: tensor<301x251xf32> {fuse.frozen}) -> tensor<203x251xf32> {
        %y = fuse.contract "mk,kn->mn" %x, %w : tensor<203x301xf32>, tensor<301x251xf32> -> tensor<203x251xf32>
        return %y : tensor<203x251xf32>
      })",
         "x86-64-v4"},
    Case{"AttentionWithTilesOfTwoWidths", "fuse.chain", R"(
      !t = tensor<4x256x32xf32>
      !s = tensor<4x256x256xf32>
      func.func @f(%q: !t, %k: !t, %v: !t) -> !t {
        %scores = fuse.contract "bmk,bnk->bmn" %q, %k : !t, !t -> !s
        %weights = fuse.composite "softmax"(%scores) {axes = array<i64: 2>} : (!s) -> !s
        %y = fuse.contract "bmn,bnk->bmk" %weights, %v : !s, !t -> !t
        return %y : !t
      })",
         "x86-64-v4"},
    Case{"BundledRows", "along_row", R"(
      !t = tensor<7x203x101xf32>
      func.func @f(%x: !t) -> !t {
        %y = fuse.composite "softmax"(%x) {axes = array<i64: 2>} : (!t) -> !t
        return %y : !t
      })"},
};

class Schedules : public testing::TestWithParam<Case> {};

TEST_P(Schedules, AreRightAndGiveTheSameBitsOnAnyThreads) {
  std::unique_ptr<Program> single = compileText(GetParam().text, 1, GetParam().cpu);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, GetParam().schedule,
                      single->general().list(Compilation::Listing::Fused));
  std::vector<Tensor> inputs = inputsFor(*single);
  EXPECT_TRUE(verify(*single, inputs).passed);
  // An observer makes each launch run alone, as it did for `verify`.
  std::vector<Tensor> expected =
      single->observe(*single->compilationThatRuns(inputs), inputs,
                      [](const LaunchEvent &, const std::function<void()> &run) { run(); });
  for (unsigned threads : {1, 2, 3, 8}) {
    std::vector<Tensor> outputs =
        compileText(GetParam().text, threads, GetParam().cpu)->run(inputs);
    for (auto [output, other] : llvm::zip_equal(outputs, expected)) {
      Check check;
      reference::compare(output, reference::Bounded(other), 0, check);
      EXPECT_TRUE(check.passed) << threads << " threads";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Schedules, testing::ValuesIn(kCases), testing::PrintToStringParamName());

TEST(Chains, ReserveNoMemoryForTheScores) {
  std::unique_ptr<Program> program = compileText(R"(
    !t = tensor<?x64xf32, #fuse.sizes<n>>
    !s = tensor<?x?xf32, #fuse.sizes<n, n>>
    func.func @f(%x: !t) -> !t {
      %scores = fuse.contract "mk,nk->mn" %x, %x : !t, !t -> !s
      %weights = fuse.composite "softmax"(%scores) {axes = array<i64: 1>} : (!s) -> !s
      %y = fuse.contract "mn,nk->mk" %weights, %x : !s, !t -> !t
      return %y : !t
    })",
                                                 1);
  const Executable &executable = program->general().executable();
  EXPECT_EQ(countSteps<Chain>(executable.plan(), mainBlock), 1U);
  EXPECT_EQ(
      executable.sizesFor(inputsFor(*program, {{"n", 4096}}))[executable.plan().main().arenaBytes],
      0);
}

TEST(TinyRows, GetCodeOfTheirOwnSize) {
  std::unique_ptr<Program> program = compileText(R"(
    !t = tensor<?x?xf32, #fuse.sizes<n, d>>
    func.func @f(%x: !t) -> !t attributes {fuse.symbols = #fuse.symbols<d from 3>} {
      %y = fuse.composite "softmax"(%x) {axes = array<i64: 1>} : (!t) -> !t
      return %y : !t
    })",
                                                 1);
  auto compilationAt = [&](int64_t n, int64_t d) {
    std::vector<Tensor> inputs = inputsFor(*program, {{"n", n}, {"d", d}});
    EXPECT_TRUE(verify(*program, inputs).passed);
    return program->compilationFor(inputs).get();
  };
  EXPECT_NE(compilationAt(1000, 3), &program->general());
  EXPECT_EQ(compilationAt(1000, 3), compilationAt(777, 3));
  EXPECT_NE(compilationAt(1000, 3), compilationAt(1000, 4));
  EXPECT_EQ(compilationAt(10, 3), &program->general());
  EXPECT_EQ(compilationAt(1000, 5), &program->general());
  EXPECT_THROW(program->run({{Tensor::allocate(DType::F32, {1000, 2})}}), Error);
}

TEST(ScatterCopies, LeaveAnUntouchedNegativeZero) {
  std::unique_ptr<Program> program = compileText(R"(
    func.func @f(%x: tensor<50000xf32>) -> tensor<2xf32> {
      %start = arith.constant dense<-0.0> : tensor<2xf32>
      %first = arith.constant dense<0> : tensor<50000xi64>
      %y = fuse.scatter sum %start[%first], %x : tensor<2xf32>[tensor<50000xi64>], tensor<50000xf32>
      return %y : tensor<2xf32>
    })",
                                                 2);
  std::vector<Tensor> outputs = program->run(inputsFor(*program));
  EXPECT_TRUE(std::signbit(static_cast<const float *>(outputs[0].data)[1]));
}

} // namespace
} // namespace fusec
