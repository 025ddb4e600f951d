#include "compiler/verify/Verify.h"

#include "compiler/driver/Program.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <random>

namespace fusec {
namespace {

/// `layers` times `x = tanh(x * w)`.
Program stackOf(int layers) {
  std::string text = "!x = tensor<4x64xf32>\n!w = tensor<64x64xf32>\n"
                     "func.func @main(%x0: !x, %w: !w) -> !x {\n";
  for (int layer = 0; layer < layers; ++layer)
    text += fmt::format("%p{0} = fuse.contract \"mk,kn->mn\" %x{0}, %w : !x, !w -> !x\n"
                        "%x{1} = math.tanh %p{0} : !x\n",
                        layer, layer + 1);
  text += fmt::format("return %x{} : !x\n}}", layers);
  return {readMlirModel(llvm::MemoryBuffer::getMemBufferCopy(text, "stack.mlir")), "stack", {}};
}

std::vector<Tensor> stackInputs() {
  std::mt19937 engine(1);
  std::vector<Tensor> inputs{Tensor::allocate(DType::F32, {4, 64}),
                             Tensor::allocate(DType::F32, {64, 64})};
  for (const Tensor &input : inputs)
    for (float &x : std::span(static_cast<float *>(input.data), input.elementCount()))
      x = (static_cast<float>(engine() % 2001) - 1000) / 4000;
  return inputs;
}

TEST(Verify, PassesRightResults) {
  VerifyReport report = verify(stackOf(1), stackInputs());
  EXPECT_TRUE(report.passed);
  ASSERT_FALSE(report.kernels.empty());
  ASSERT_EQ(report.outputs.size(), 1U);
  const Check &output = report.outputs.front();
  EXPECT_EQ(output.elements, 256);
  EXPECT_EQ(output.unjudged + output.estimated, 0);
  EXPECT_LE(output.error, output.bound);
  EXPECT_LT(output.bound, 1e-5);
}

TEST(Verify, BlamesOnlyTheKernelThatIsWrong) {
  Program program = stackOf(3);
  std::vector<Tensor> inputs = stackInputs();
  const Compilation &compilation = *program.compilationFor(inputs);
  std::vector<Check> checks;
  auto spoilFirst = [&](const LaunchEvent &event, const std::function<void()> &run) {
    checks.push_back(checkLaunch(compilation, event, [&] {
      run();
      if (checks.empty())
        static_cast<float *>(event.buffers.back())[70] += 0.01F;
    }));
  };
  std::vector<Tensor> outputs = program.observe(compilation, inputs, spoilFirst);

  ASSERT_GE(checks.size(), 3U);
  EXPECT_FALSE(checks.front().passed);
  EXPECT_EQ(checks.front().wrong, 1);
  for (const Check &later : std::span(checks).subspan(1))
    EXPECT_TRUE(later.passed) << later.name;
  EXPECT_FALSE(checkOutputs(compilation, inputs, outputs).front().passed);
}

TEST(Verify, StillJudgesADeepModel) {
  Program program = stackOf(24);
  std::vector<Tensor> inputs = stackInputs();
  const Compilation &compilation = *program.compilationFor(inputs);
  std::vector<Tensor> outputs = program.run(inputs);
  Check right = checkOutputs(compilation, inputs, outputs).front();
  EXPECT_TRUE(right.passed);
  EXPECT_EQ(right.estimated, right.elements);

  static_cast<float *>(outputs.front().data)[70] += 2e-3F;
  Check wrong = checkOutputs(compilation, inputs, outputs).front();
  EXPECT_FALSE(wrong.passed);
  EXPECT_EQ(wrong.index, (std::vector<int64_t>{1, 6}));
}

Program programOf(std::string_view text) {
  return {readMlirModel(llvm::MemoryBuffer::getMemBufferCopy(text, "test.mlir")), "test", {}};
}

Tensor filled(std::vector<int64_t> sizes, float value) {
  Tensor tensor = Tensor::allocate(DType::F32, std::move(sizes));
  std::fill_n(static_cast<float *>(tensor.data), tensor.elementCount(), value);
  return tensor;
}

TEST(Verify, JudgesASizeUnlessRoundingCouldChangeIt) {
  Program program = programOf(R"(
    !k = tensor<?xf32, #fuse.sizes<k>>
    func.func @main(%x: tensor<1000xf32>) -> !k {
      %sum = fuse.reduce sum %x [0] : tensor<1000xf32> -> tensor<f32>
      %count = arith.fptosi %sum : tensor<f32> to tensor<i64>
      fuse.read_sizes ["k"] = %count : tensor<i64>
      %y = fuse.view %x (i) -> (i) : tensor<1000xf32> -> !k
      return %y : !k
    })");
  auto judge = [&](float each, int64_t count) {
    std::vector<Tensor> inputs = {filled({1000}, each)};
    EXPECT_TRUE(verify(program, inputs).passed);
    return checkOutputs(program.general(), inputs, {{filled({count}, each)}}).front();
  };
  EXPECT_TRUE(judge(0.1005F, 100).passed);
  EXPECT_FALSE(judge(0.1005F, 99).passed);
  // A sum in another order may end on either side of 100.
  for (int64_t count : {99, 100}) {
    Check check = judge(0.1F, count);
    EXPECT_TRUE(check.passed);
    EXPECT_EQ(check.unjudged, count);
  }
}

TEST(Verify, JudgesALoopThatRunsUntilItConverges) {
  Program program = programOf(R"(
    !s = tensor<f32>
    func.func @main(%x: !s) -> !s {
      %true = arith.constant dense<true> : tensor<i1>
      %small = arith.constant dense<2.0e-7> : !s
      %y = fuse.loop "t" while %true (%x : !s) -> !s {
      ^bb0(%h: !s):
        %next = math.cos %h : !s
        %change = arith.subf %next, %h : !s
        %size = math.absf %change : !s
        %more = arith.cmpf ogt, %size, %small : !s
        fuse.yield %more, %next : tensor<i1>, !s
      }
      return %y : !s
    })");
  VerifyReport report = verify(program, {{filled({}, 1)}});
  EXPECT_TRUE(report.passed);
  ASSERT_FALSE(report.kernels.empty());
  EXPECT_GT(report.kernels.back().elements, 30);
}

TEST(Verify, GivesBothSidesOneSeed) {
  Program program = programOf(R"(
    func.func @main() -> tensor<i64> {
      %seed = fuse.seed : tensor<i64>
      %y = arith.muli %seed, %seed : tensor<i64>
      return %y : tensor<i64>
    })");
  VerifyReport report = verify(program, {});
  EXPECT_TRUE(report.passed);
  EXPECT_EQ(report.outputs.front().unjudged, 0);
  EXPECT_EQ(checkOutputs(program.general(), {}, program.run({})).front().unjudged, 1);
}

} // namespace
} // namespace fusec
