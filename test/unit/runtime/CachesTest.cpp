// Plans with a tie. test_onnx_generation.py has whole decoders.
#include "runtime/plan/PlanFormat.h"
#include "test/unit/runtime/CountedMemory.h"
#include "test/unit/runtime/PlanBuilder.h"

#include <gtest/gtest.h>

namespace fusec::runtime_test {
namespace {

/// Adds the length to the new element, which must start as zero. Then fails if `past[0]` is 13.
int32_t appendKernel(void *const *buffers, const int64_t *sizes, int64_t, int64_t, void *) {
  elements(buffers[0])[sizes[0]] += sizes[0];
  return elements(buffers[0])[0] == 13 ? 1 : 0;
}

Plan appendLength() {
  PlanBuilder b;
  BufferId cache = b.input("past");
  SizeId longer = b.size(SizeOp::Kind::Add, b.n, b.one);
  b.plan.outputs.push_back({"present", DType::I64, {longer}, {"n + 1"}, {b.one}, cache});
  b.plan.ties.push_back({.capacity = longer});
  Launch launch = b.launch(appendKernel, {cache});
  launch.variants[0].phases[0].tasks = b.one;
  launch.faults.push_back({Fault::Kind::DivisionByZero, "here"});
  b.plan.main().steps = {launch};
  return b.plan;
}

Tensor step(const Executable &executable, const Tensor &past) {
  return std::get<std::vector<Tensor>>(executable.run({&past, 1})).front();
}

TEST(RuntimeCaches, AllocateSeldomAndFreeAll) {
  CountedMemory counts;
  Executable executable(deserializePlan(serialize(appendLength())), {}, 1);
  Tensor cache = tensorOf({});
  step(executable, cache);
  {
    LentMemory memory(counts.allocator());
    for (int count = 0; count < 1000; ++count)
      cache = step(executable, cache);
  }
  Values values = valuesOf(cache);
  ASSERT_EQ(values.size(), 1000U);
  for (int64_t i = 0; i < 1000; ++i)
    ASSERT_EQ(values[i], i);
  EXPECT_EQ(counts.made, 4);
  cache = {};
  EXPECT_EQ(counts.live, 0);
}

TEST(RuntimeCaches, StayWithTheirAllocator) {
  Executable executable(appendLength(), {}, 1);
  step(executable, tensorOf({}));
  Tensor start = tensorOf({7});
  CountedMemory counted;
  Tensor cache;
  {
    LentMemory memory(counted.allocator());
    cache = step(executable, start);
  }
  EXPECT_EQ(counted.live, 1);
  cache = step(executable, cache);
  EXPECT_EQ(counted.live, 0);
  EXPECT_EQ(valuesOf(cache), (Values{7, 1, 2}));
}

TEST(RuntimeCaches, AFailedCallLeavesNoTrace) {
  Executable executable(appendLength(), {}, 1);
  Tensor cache = step(executable, tensorOf({7}));
  elements(cache.data)[0] = 13;
  EXPECT_ERROR(step(executable, cache), "division by zero");
  elements(cache.data)[0] = 7;
  Tensor longer = step(executable, cache);
  EXPECT_EQ(longer.data, cache.data);
  EXPECT_EQ(valuesOf(longer), (Values{7, 1, 2}));
}

TEST(RuntimeCaches, TiesAreAFeatureAndAreChecked) {
  std::vector<uint8_t> bytes = serialize(appendLength());
  EXPECT_FALSE(std::ranges::search(bytes, std::string_view("ties")).empty());
  const std::vector<std::function<void(Plan &)>> damages = {
      [](Plan &p) { p.ties[0].input = 1; },
      [](Plan &p) { p.ties[0].output = 1; },
      [](Plan &p) { p.ties[0].axis = 1; },
      [](Plan &p) { p.ties[0].capacity = 1000; },
      [](Plan &p) { p.ties.push_back(p.ties[0]); },
      [](Plan &p) { p.outputs[0].type = DType::I8; },
      [](Plan &p) { p.outputs.push_back(p.outputs[0]); },
      [](Plan &p) { p.device = DeviceKind::Cuda; },
  };
  for (size_t i = 0; i < damages.size(); ++i) {
    SCOPED_TRACE(i);
    Plan plan = appendLength();
    damages[i](plan);
    EXPECT_ERROR(deserializePlan(serialize(plan)), "the plan is malformed");
  }
}

} // namespace
} // namespace fusec::runtime_test
