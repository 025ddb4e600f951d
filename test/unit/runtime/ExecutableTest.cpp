#include "runtime/execution/Executable.h"
#include "test/unit/runtime/CountedMemory.h"
#include "test/unit/runtime/PlanBuilder.h"

#include <gtest/gtest.h>

#include <fstream>
#include <numeric>
#include <thread>

namespace fusec::runtime_test {
namespace {

using Batches = std::vector<std::vector<uint32_t>>;

/// Moves the code out of the plan, into a source that records what it is asked for.
CodeSource compileLazily(Plan &plan, Batches &batches) {
  std::vector<Code> code = std::exchange(plan.code, std::vector<Code>(plan.code.size()));
  return [code, &batches](std::span<const uint32_t> indices) {
    batches.emplace_back(indices.begin(), indices.end());
    std::vector<Code> compiled;
    for (uint32_t index : indices)
      compiled.push_back(code[index]);
    return compiled;
  };
}

Plan unaryPlan(KernelFunction kernel) {
  PlanBuilder b;
  BufferId x = b.input("x");
  Launch launch = b.launch(kernel, {x, b.output()});
  launch.faults = {{Fault::Kind::IndexOutOfRange, "node 'embed'", b.constant(30522)},
                   {Fault::Kind::DivisionByZero, "model.mlir:3:8"}};
  b.plan.main().steps = {launch};
  return b.plan;
}

/// Faults on a large element, as an index, and on zero, as a divisor.
int32_t checkingKernel(void *const *buffers, const int64_t *, int64_t begin, int64_t end,
                       void *scratch) {
  for (int64_t i = begin; i < end; ++i) {
    int64_t value = *elements(scratch) = elements(buffers[0])[i];
    if (value >= 30522 || value == 0)
      return value == 0 ? 2 : 1;
    elements(buffers[1])[i] = value;
  }
  return 0;
}

/// Adds a weight, doubled by an init step, to an input of two elements.
Plan preparedPlan() {
  PlanBuilder b;
  BufferId x = b.input("x");
  BufferId weight = b.buffer({Buffer::Kind::Parameter, b.constant(16), b.zero, "w"});
  BufferId doubled = b.buffer({Buffer::Kind::Prepared, b.constant(16)});
  BufferId staged = b.temporary(initBlock);
  b.plan.init().steps = {b.launch(addKernel, {weight, weight, staged}), Copy{staged, doubled}};
  b.plan.main().steps = {b.launch(addKernel, {x, doubled, b.output()})};
  return b.plan;
}

TEST(RuntimeExecutable, KeepsNoMemoryOfAnotherModel) {
  Plan plan = preparedPlan();
  Buffer &weight = *std::ranges::find(plan.buffers, "w", &Buffer::name);
  weight.kind = Buffer::Kind::Constant;
  weight.contents.resize(16);
  weight.contents[0] = 3;
  CountedMemory counted;
  Executable second(plan, {}, 1);
  {
    Executable first(plan, {}, 1);
    {
      LentMemory memory(counted.allocator());
      EXPECT_EQ(call(first, {{1, 2}}), (Values{7, 2}));
    }
    EXPECT_EQ(call(second, {{1, 2}}), (Values{7, 2}));
  }
  EXPECT_EQ(counted.live, 0);
}

TEST(RuntimeExecutable, ServesChangingSizes) {
  Executable executable(addTwice().plan, {}, 3);
  for (size_t n : {3, 3, 0, 100000, 1, 3})
    EXPECT_EQ(call(executable, {Values(n, 1), Values(n, 10)}), Values(n, 21));
}

TEST(RuntimeExecutable, GivesFreshOutputsAndReusesTheArena) {
  Executable executable(addTwice().plan, {}, 1);
  std::vector<void *> written;
  auto record = [&](const LaunchEvent &event, const std::function<void()> &run) {
    written.push_back(event.buffers[2]);
    run();
  };
  std::vector<Tensor> first = outputsOf(executable, {{1}, {1}}, record);
  std::vector<Tensor> second = outputsOf(executable, {{2}, {2}}, record);
  EXPECT_EQ(valuesOf(first[0]), Values{3});
  EXPECT_EQ(valuesOf(second[0]), Values{6});
  EXPECT_EQ(written, (std::vector{written[0], first[0].data, written[0], second[0].data}));
}

TEST(RuntimeExecutable, GivesACallInsideACallItsOwnArena) {
  Executable executable(addTwice().plan, {}, 1);
  auto interrupt = [&](const LaunchEvent &, const std::function<void()> &run) {
    run();
    EXPECT_EQ(call(executable, {{100}, {100}}), Values{300});
  };
  EXPECT_EQ(call(executable, {{1}, {1}}, interrupt), Values{3});
}

TEST(RuntimeExecutable, CopiesAndLaysOutOutputs) {
  PlanBuilder b;
  BufferId x = b.input("x");
  b.plan.main().steps = {Copy{x, b.output()}};
  SizeId two = b.constant(2);
  Port &port = b.plan.outputs[0];
  port.sizes = {two, b.size(SizeOp::Kind::FloorDiv, b.n, two)};
  port.sizeNames = {"2", "n / 2"};
  port.strides = {b.one, two};
  Values values(100002);
  std::iota(values.begin(), values.end(), 0);
  Tensor output = outputsOf(Executable(b.plan, {}, 3), {values}).front();
  EXPECT_EQ(output.sizes, (Values{2, 50001}));
  EXPECT_EQ(output.strides, (Values{1, 2}));
  EXPECT_EQ(valuesOf(output), values);
}

TEST(RuntimeExecutable, ReadsConstants) {
  PlanBuilder b;
  BufferId x = b.input("x");
  BufferId seven = b.buffer({Buffer::Kind::Constant, b.bytes, 0, "", {7, 0, 0, 0, 0, 0, 0, 0}});
  b.plan.main().steps = {b.launch(addKernel, {x, seven, b.output()})};
  EXPECT_EQ(call(Executable(b.plan, {}, 1), {{1}}), Values{8});
}

TEST(RuntimeExecutable, PreparesWeightsOnce) {
  Tensor weight = tensorOf({1, 2});
  Executable executable(preparedPlan(), {{"w", weight}}, 1);
  EXPECT_EQ(call(executable, {{10, 20}}), (Values{12, 24}));
  elements(weight.data)[0] = 1000;
  EXPECT_EQ(call(executable, {{30}}), Values{32});
}

TEST(RuntimeExecutable, ChecksWeights) {
  EXPECT_ERROR(Executable(preparedPlan(), {}, 1), "the weight 'w' is missing");
  EXPECT_ERROR(call(Executable(preparedPlan(), {{"w", tensorOf({1})}}, 1), {{1, 2}}),
               "the weight 'w' must take 16 bytes, but is i64[1]");
  Tensor strided = tensorOf({1, 0, 2});
  strided.sizes = strided.strides = {2};
  EXPECT_EQ(call(Executable(preparedPlan(), {{"w", strided}}, 1), {{0, 0}}), (Values{2, 4}));
}

TEST(RuntimeExecutable, RefusesToWriteOutsideABuffer) {
  PlanBuilder b = addTwice();
  b.plan.main().arenaBytes = b.one;
  EXPECT_ERROR(call(Executable(b.plan, {}, 1), {{1}, {1}}), "a temporary is outside the arena");
  b = addTwice();
  BufferId tiny = b.buffer({Buffer::Kind::Temporary, b.one});
  b.plan.main().steps = {Copy{b.plan.inputs[0].buffer, tiny}};
  EXPECT_ERROR(call(Executable(b.plan, {}, 1), {{1}, {1}}), "larger than its destination");
}

TEST(RuntimeExecutable, ReportsMemoryThatCannotBeHad) {
  PlanBuilder b = addTwice();
  b.plan.main().arenaBytes =
      b.size(SizeOp::Kind::Mul, b.size(SizeOp::Kind::Add, b.n, b.constant(-1)),
             b.constant(int64_t(1) << 60));
  b.plan.main().arenaBytes = b.size(SizeOp::Kind::Max, b.plan.main().arenaBytes, b.bytes);
  Executable executable(b.plan, {}, 1);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_EQ(call(executable, {{1}, {1}}), Values{3});
    EXPECT_ERROR(call(executable, {{1, 1}, {1, 1}}), "out of memory");
  }
}

TEST(RuntimeExecutable, CompilesOnlyWhatACallNeedsInOneBatch) {
  PlanBuilder b = addTwice();
  auto &second = std::get<Launch>(b.plan.main().steps[1]);
  SizeId atLeastThree = b.size(SizeOp::Kind::Add, b.n, b.constant(-3));
  second.variants.insert(second.variants.begin(), b.variant(addKernel, atLeastThree));
  b.plan.main().steps.push_back(b.plan.main().steps[0]);
  Batches batches;
  CodeSource source = compileLazily(b.plan, batches);
  EXPECT_ERROR(Executable(b.plan, {}, 1), "lacks some of its machine code");

  Executable executable(b.plan, {}, 1, source);
  EXPECT_EQ(call(executable, {{}, {}}), Values{});
  EXPECT_EQ(batches, Batches{});
  EXPECT_EQ(call(executable, {{1}, {1}}), Values{3});
  executable.prepare({{tensorOf({1, 2, 3}), tensorOf({1, 2, 3})}});
  EXPECT_EQ(batches, (Batches{{0, 1}, {2}}));
  EXPECT_EQ(call(executable, {Values(4, 1), Values(4, 1)}), Values(4, 3));
  EXPECT_EQ(batches.size(), 2U);
}

TEST(RuntimeExecutable, TriesAgainAfterAFailedCompile) {
  Plan plan = addTwice().plan;
  Batches batches;
  CodeSource source = compileLazily(plan, batches);
  int attempts = 0;
  Executable executable(plan, {}, 1, [&](std::span<const uint32_t> indices) {
    if (++attempts == 1)
      fail("the first attempt fails");
    return attempts == 2 ? std::vector<Code>() : source(indices);
  });
  EXPECT_ERROR(call(executable, {{1}, {1}}), "the first attempt fails");
  EXPECT_ERROR(call(executable, {{1}, {1}}), "the compiler gave no code");
  EXPECT_EQ(call(executable, {{1}, {1}}), Values{3});
}

TEST(RuntimeExecutable, EightThreadsShareOneCompileAndOneInit) {
  Plan plan = preparedPlan();
  Batches batches;
  CodeSource source = compileLazily(plan, batches);
  Executable executable(plan, {{"w", tensorOf({1, 2})}}, 2, source);
  std::vector<std::jthread> callers(8);
  for (int64_t id = 0; id < 8; ++id)
    callers[id] = std::jthread([&, id] {
      for (int64_t i = 0; i < 200; ++i)
        ASSERT_EQ(call(executable, {{id, i}}), (Values{id + 2, i + 4}));
    });
  callers.clear();
  EXPECT_EQ(batches, (Batches{{0, 1}}));
}

TEST(RuntimeExecutable, UnmapsItsCodeAndNeverLeavesItWritable) {
  auto countMappings = [](std::string_view permissions) {
    std::ifstream maps("/proc/self/maps");
    int count = 0;
    for (std::string line; std::getline(maps, line);)
      count += line.find(permissions) != std::string::npos && line.find('/') == std::string::npos;
    return count;
  };
  int writable = countMappings(" rwxp ");
  int executables = countMappings(" r-xp ");
  for (int i = 0; i < 20; ++i) {
    Executable executable(addTwice().plan, {}, 1);
    EXPECT_EQ(call(executable, {{1}, {1}}), Values{3});
    EXPECT_EQ(countMappings(" rwxp "), writable);
  }
  EXPECT_EQ(countMappings(" r-xp "), executables);
}

TEST(RuntimeExecutable, ReportsTheFaultOfTheLowestTask) {
  Values values(1000);
  std::iota(values.begin(), values.end(), 1);
  std::iota(values.begin() + 240, values.end(), 40000);
  for (unsigned threads : {1, 2, 4}) {
    Executable executable(unaryPlan(checkingKernel), {}, threads);
    for (int i = 0; i < 20; ++i)
      EXPECT_ERROR(call(executable, {values}),
                   "node 'embed': index 40000 is out of range for an axis of size 30522; check");
    EXPECT_ERROR(call(executable, {{1, 0}}), "model.mlir:3:8: integer division by zero; check");
    EXPECT_EQ(call(executable, {{1, 2}}), (Values{1, 2}));
  }
}

TEST(RuntimeExecutable, GivesEachThreadAlignedScratch) {
  auto stamp = [](void *const *buffers, const int64_t *, int64_t begin, int64_t end,
                  void *scratch) {
    for (int64_t i = begin; i < end; ++i) {
      std::span words(elements(scratch), 64);
      std::ranges::fill(words, i);
      std::this_thread::yield();
      elements(buffers[1])[i] =
          std::ranges::count(words, i) == 64 && reinterpret_cast<size_t>(scratch) % 64 == 0;
    }
    return 0;
  };
  EXPECT_EQ(call(Executable(unaryPlan(stamp), {}, 4), {Values(500)}), Values(500, 1));
}

TEST(RuntimeExecutable, RunsASmallLaunchInOnePiece) {
  auto rangeLength = [](void *const *buffers, const int64_t *, int64_t begin, int64_t end, void *) {
    std::fill(elements(buffers[1]) + begin, elements(buffers[1]) + end, end - begin);
    return 0;
  };
  Plan plan = unaryPlan(rangeLength);
  EXPECT_NE(call(Executable(plan, {}, 2), {Values(64)}), Values(64, 64));
  auto &launch = std::get<Launch>(plan.main().steps[0]);
  launch.bytesMoved = launch.operations = plan.buffers[0].bytes;
  EXPECT_EQ(call(Executable(plan, {}, 2), {Values(64)}), Values(64, 64));
}

TEST(RuntimeCpuFeatures, AreRequiredByAPlan) {
  Plan plan = addTwice().plan;
  plan.cpuFeatures = {"sse2", "neon", "sve"};
  EXPECT_ERROR(Executable(plan, {}, 1), "compiled for a CPU with neon, sve, which this one lacks");
}

} // namespace
} // namespace fusec::runtime_test
