// Faults are planted through Options::afterStep, which only code that links the compiler can
// reach.
#include "compiler/report/Reports.h"
#include "compiler/report/SampleInputs.h"
#include "runtime/hooks/Hooks.h"
#include "tools/fusec/Npy.h"

#include "llvm/Support/FileSystem.h"

#include <gtest/gtest.h>

using namespace mlir;

namespace fusec {
namespace {

using Fault = std::function<void(PipelineStep, Operation *)>;

/// Every weight starts with these digits.
constexpr std::string_view kSecret = "0.0314";

std::string weights(int count) {
  std::vector<std::string> values;
  values.reserve(count);
  for (int i = 0; i < count; ++i)
    values.push_back(fmt::format("{}{}{}", i % 3 == 0 ? "-" : "", kSecret, i));
  return fmt::format("{}", fmt::join(values, ", "));
}

/// 20 layers of 10 ops, and two views. Only layer 7 has an erf, and only layer 13 a negf.
std::string deepModel() {
  std::string text = fmt::format(R"(
!x = tensor<?x8xf32, #fuse.sizes<n>>
!r = tensor<?xf32, #fuse.sizes<n>>
!m = tensor<8x8xf32>
func.func @main(%x0: !x) -> !x {{
  %row = arith.constant dense<[{}]> : tensor<8xf32>
  %w = fuse.view %row (i, j) -> (j) : tensor<8xf32> -> !x
  %flat = arith.constant dense<[{}]> : tensor<64xf32>
  %m = fuse.view %flat (i, j) -> (i * 8 + j) : tensor<64xf32> -> !m
)",
                                 weights(8), weights(64));
  for (int layer = 0; layer < 20; ++layer)
    text += fmt::format(R"(
  %a{0} = {2} %x{0} : !x loc("layer{0}/a")
  %b{0} = arith.subf %w, %a{0} : !x loc("layer{0}/b")
  %c{0} = {3} %b{0} : !x loc("layer{0}/c")
  %s{0} = fuse.reduce sum %c{0} [1] : !x -> !r loc("layer{0}/s")
  %v{0} = fuse.view %s{0} (i, j) -> (i) : !r -> !x loc("layer{0}/v")
  %d{0} = arith.mulf %v{0}, %w : !x loc("layer{0}/d")
  %e{0} = arith.addf %c{0}, %d{0} : !x loc("layer{0}/e")
  %p{0} = fuse.contract "mk,kn->mn" %e{0}, %m : !x, !m -> !x loc("layer{0}/p")
  %q{0} = math.sin %p{0} : !x loc("layer{0}/q")
  %x{1} = arith.addf %q{0}, %x{0} : !x loc("layer{0}/x"))",
                        layer, layer + 1, layer == 13 ? "arith.negf" : "math.absf",
                        layer == 7 ? "math.erf" : "math.tanh");
  return text + "\n  return %x20 : !x\n}";
}

/// A loop with weights of its own, over as many rows as data says.
std::string loopingModel() {
  return fmt::format(R"(
!x = tensor<6x8xf32>
!row = tensor<8xf32>
func.func @main(%xs: !x) -> !row {{
  %flags = arith.cmpf oeq, %xs, %xs : !x
  %ones = arith.extui %flags : tensor<6x8xi1> to tensor<6x8xi64>
  %count = fuse.reduce sum %ones [0, 1] : tensor<6x8xi64> -> tensor<i64>
  fuse.read_sizes ["k"] = %count : tensor<i64>
  %first = fuse.view %xs (j) -> (0, j) : !x -> !row
  %y = fuse.loop "t" to k floordiv 8 (%first : !row) -> !row {{
  ^bb0(%h: !row):
    %w = arith.constant dense<[{}]> : !row
    %x = fuse.view %xs (j) -> (t, j) : !x -> !row loc("layer/x")
    %a = arith.negf %h : !row loc("layer/a")
    %b = arith.subf %x, %a : !row loc("layer/b")
    %c = arith.addf %b, %w : !row loc("layer/c")
    fuse.yield %c : !row
  }}
  return %y : !row
}})",
                     weights(8));
}

/// Takes `a - (-b)` for `a - b`.
void dropNegation(PipelineStep step, Operation *function) {
  if (step == PipelineStep::Simplified)
    function->walk([](arith::SubFOp difference) {
      if (auto negated = difference.getRhs().getDefiningOp<arith::NegFOp>())
        difference.getRhsMutable().set(negated.getOperand());
    });
}

/// A reduction that shares its kernel with an erf reads that op's operand.
void loseProducer(PipelineStep step, Operation *function) {
  if (step == PipelineStep::Fused)
    function->walk([](ReduceOp reduce) {
      if (auto producer = reduce.getInput().getDefiningOp<math::ErfOp>())
        reduce.getInputMutable().set(producer.getOperand());
    });
}

std::string contentsOf(const std::string &path) { return openFile(path)->getBuffer().str(); }

class Diagnosis : public testing::Test {
protected:
  Diagnosis() { EXPECT_FALSE(llvm::sys::fs::createUniqueDirectory("diagnosis", folder)); }
  ~Diagnosis() override { EXPECT_FALSE(llvm::sys::fs::remove_directories(folder)); }

  void diagnose(const Fault &fault, const std::string &model = deepModel(), int leastOps = 200) {
    options.afterStep = fault;
    Source source = Source::ofText(model, "deep.mlir", options);
    std::unique_ptr<Program> program = source.compile();
    EXPECT_GE(explainReport(*program, std::nullopt).json.getInteger("ops"), leastOps);
    inputs = sampleInputs(*program, {.given = {std::nullopt}}).inputs;
    VerifyReport result = verify(*program, inputs);
    ASSERT_FALSE(result.passed);
    Report report;
    addDiagnosis(report, source, inputs, result, folder.str().str());
    text = report.text;
    found = *report.json.getObject("diagnosis");
  }

  /// The files go wrong with the fault and only with it, and tell nothing of the model.
  void expectReproducer(int64_t ops) {
    ASSERT_EQ(found.getInteger("reproducer_ops"), ops) << text;
    ASSERT_EQ(found.getBoolean("reproducer_has_inputs"), true) << text;
    std::string graph = contentsOf(found.getString("reproducer")->str());
    for (std::string_view secret : {"3.14", "0314", "layer", "dense<["})
      EXPECT_EQ(graph.find(secret), std::string::npos) << graph;
    std::unique_ptr<Program> faulty = Source::ofText(graph, "repro.mlir", options).compile();
    std::vector<Tensor> saved;
    while (saved.size() < faulty->signature().executable().plan().inputs.size()) {
      std::string path = fmt::format("{}/arg{}.npy", folder.str().str(), saved.size());
      const Tensor &input = saved.emplace_back(parseNpy(contentsOf(path), path));
      auto isWeight = [](float x) { return fmt::to_string(std::abs(x)).starts_with(kSecret); };
      EXPECT_LE(std::ranges::count_if(
                    std::span(static_cast<float *>(input.data), input.elementCount()), isWeight),
                input.elementCount() / 8);
    }
    EXPECT_FALSE(verify(*faulty, saved).passed);
    EXPECT_TRUE(verify(*Source::ofText(graph, "repro.mlir", {}).compile(), saved).passed);
  }

  llvm::SmallString<64> folder;
  Options options;
  std::vector<Tensor> inputs;
  std::string text;
  llvm::json::Object found;
};

TEST_F(Diagnosis, NamesAWrongRewrite) {
  diagnose(dropNegation);
  EXPECT_EQ(found.getString("kind"), "pass") << text;
  EXPECT_EQ(found.getString("name"), "fuse-simplify");
  expectReproducer(2);
}

TEST_F(Diagnosis, NamesAWrongFusion) {
  diagnose(loseProducer);
  EXPECT_EQ(found.getString("kind"), "merge") << text;
  EXPECT_PRED_FORMAT2(testing::IsSubstring,
                      "the producer fusion of erf (node 'layer7/c') with reduce (node 'layer7/s')",
                      text);
  expectReproducer(2);

  std::string name = found.getString("name").value_or("").str();
  EXPECT_EQ(found.getString("remedy"), "--disable " + name);
  options.disabled.add(name);
  EXPECT_TRUE(verify(*Source::ofText(deepModel(), "deep.mlir", options).compile(), inputs).passed);
}

TEST_F(Diagnosis, NamesAWrongRewriteInALoop) {
  diagnose(dropNegation, loopingModel(), 8);
  EXPECT_EQ(found.getString("name"), "fuse-simplify") << text;
  expectReproducer(1);
}

TEST_F(Diagnosis, NamesAKernelThatIsWrongInALaterStep) {
  pushHook(
      [&](const LaunchEvent &event, const std::function<void()> &run) {
        run();
        if (llvm::is_contained(event.launch.ops, "subf") && llvm::is_contained(event.sizes, 5))
          *static_cast<float *>(event.results().front().data) += 1;
      },
      this);
  diagnose(nullptr, loopingModel(), 8);
  EXPECT_TRUE(popHook(this));
  EXPECT_EQ(found.getString("kind"), "code") << text;
}

TEST_F(Diagnosis, BlamesNoPassForWhatHappensOnce) {
  bool hasStruck = false;
  pushHook(
      [&](const LaunchEvent &event, const std::function<void()> &run) {
        run();
        if (!std::exchange(hasStruck, true))
          *static_cast<float *>(event.results().front().data) += 1;
      },
      this);
  diagnose(nullptr);
  EXPECT_TRUE(popHook(this));
  EXPECT_EQ(found.getString("kind"), "transient") << text;
  EXPECT_FALSE(found.getString("reproducer"));
}

} // namespace
} // namespace fusec
