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
  std::vector<Tensor> outputs = program.run(inputs, spoilFirst);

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

} // namespace
} // namespace fusec
