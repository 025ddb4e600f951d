#include "runtime/plan/Plan.h"
#include "runtime/plan/PlanFormat.h"
#include "runtime/plan/Steps.h"
#include "test/unit/runtime/PlanBuilder.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

namespace fusec::runtime_test {
namespace {

using Bytes = std::vector<uint8_t>;

Launch &firstLaunch(Plan &plan) { return std::get<Launch>(plan.main().steps.front()); }

/// Has something in every field, and computes what `addTwice` does.
Plan fullPlan() {
  PlanBuilder b = addTwice();
  b.constant(INT64_MIN);
  b.plan.cpuFeatures = {"sse2"};
  b.plan.guards = {{b.one, "never fails"}};
  SizeId three = b.constant(3);
  b.plan.init().steps = {
      Copy{b.buffer({Buffer::Kind::Constant, three, b.zero, "table", {1, 200, 3}}),
           b.buffer({Buffer::Kind::Prepared, three})}};
  firstLaunch(b.plan).faults = {{Fault::Kind::DivisionByZero, "node 'div'", b.n}};
  return b.plan;
}

TEST(RuntimePlan, SurvivesARoundTrip) {
  Plan original = fullPlan();
  Plan plan = deserializePlan(serialize(original));
  EXPECT_EQ(serialize(plan), serialize(original));
  EXPECT_EQ(plan.cpuFeatures, original.cpuFeatures);
  EXPECT_EQ(plan.sizes[plan.sizes.size() - 2].a, INT64_MIN);
  EXPECT_EQ(plan.guards.at(0).message, "never fails");
  EXPECT_EQ(plan.buffers[std::get<Copy>(plan.init().steps.at(0)).from].contents,
            (Bytes{1, 200, 3}));
  EXPECT_EQ(firstLaunch(plan).faults.at(0).where, "node 'div'");
  EXPECT_EQ(call(Executable(plan, {}, 1), {{1, 2}, {10, 20}}), (Values{21, 42}));
}

TEST(RuntimePlan, RefusesEveryCutAndEveryFlippedBit) {
  Bytes bytes = serialize(fullPlan());
  for (size_t i = 0; i < bytes.size(); ++i) {
    EXPECT_ERROR(deserializePlan(std::span(bytes).first(i)), "compile the model again");
    for (int bit = 0; bit < 8; ++bit) {
      Bytes flipped = bytes;
      flipped[i] ^= 1 << bit;
      EXPECT_ERROR(deserializePlan(flipped), "compile the model again");
    }
  }
}

TEST(RuntimePlan, NamesAnotherFormatOrVersion) {
  EXPECT_ERROR(deserializePlan(Bytes(100)), "it is not a fusec plan");
  Bytes bytes = serialize(fullPlan());
  bytes[9] = 99;
  EXPECT_ERROR(deserializePlan(bytes), "it has format version 99");
}

TEST(RuntimePlan, ChecksEveryId) {
  constexpr uint32_t wild = 1000;
  using Kind = SizeOp::Kind;
  const std::vector<std::function<void(Plan &)>> damages = {
      [](Plan &p) { p.sizes.push_back({Kind::Add, 0, std::ssize(p.sizes)}); },
      [](Plan &p) { p.sizes.push_back({Kind::Max, -1, 0}); },
      [](Plan &p) { p.sizes.push_back({Kind::InputSize, 2, 0}); },
      [](Plan &p) { p.sizes.push_back({Kind::InputStride, 0, 1}); },
      [](Plan &p) { p.inputs[0].sizes[0] = wild; },
      [](Plan &p) { p.inputs[0].strides[0] = wild; },
      [](Plan &p) { p.inputs[0].strides.clear(); },
      [](Plan &p) { p.inputs[0].sizeNames.clear(); },
      [](Plan &p) { p.inputs[0].buffer = wild; },
      [](Plan &p) { p.inputs[0].buffer = p.inputs[1].buffer; },
      [](Plan &p) { p.outputs[0].buffer = p.inputs[0].buffer; },
      [](Plan &p) { p.outputs.clear(); },
      [](Plan &p) { p.guards[0].margin = wild; },
      [](Plan &p) { p.buffers[0].bytes = wild; },
      [](Plan &p) { p.buffers[0].offset = wild; },
      [](Plan &p) { p.main().arenaBytes = wild; },
      [](Plan &p) { p.code[0].entry = wild; },
      [](Plan &p) { p.init().steps.push_back(p.main().steps.back()); },
      [](Plan &p) { p.main().steps.push_back(p.init().steps[0]); },
      [](Plan &p) { std::get<Copy>(p.init().steps[0]).from = wild; },
      [](Plan &p) { std::get<Copy>(p.init().steps[0]).to = wild; },
      [](Plan &p) { firstLaunch(p).buffers[0] = wild; },
      [](Plan &p) { firstLaunch(p).sizes[0] = wild; },
      [](Plan &p) { firstLaunch(p).bytesMoved = wild; },
      [](Plan &p) { firstLaunch(p).operations = wild; },
      [](Plan &p) { firstLaunch(p).faults[0].limit = wild; },
      [](Plan &p) { firstLaunch(p).variants.clear(); },
      [](Plan &p) { firstLaunch(p).variants[0].guard = wild; },
      [](Plan &p) { firstLaunch(p).variants[0].phases.clear(); },
      [](Plan &p) { firstLaunch(p).variants[0].phases[0].code = wild; },
      [](Plan &p) { firstLaunch(p).variants[0].partialBytes = wild; },
      [](Plan &p) { firstLaunch(p).variants[0].phases[0].tasks = wild; },
      [](Plan &p) { firstLaunch(p).variants[0].scratchBytes = wild; },
  };
  for (size_t i = 0; i < damages.size(); ++i) {
    SCOPED_TRACE(i);
    Plan plan = fullPlan();
    damages[i](plan);
    EXPECT_ERROR(deserializePlan(serialize(plan)), "the plan is malformed");
    EXPECT_ERROR(Executable(plan, {}, 1), "the plan is malformed");
  }
}

TEST(RuntimePlan, RefusesAnUnknownEnumerator) {
  Plan plan = fullPlan();
  plan.inputs[0].type = static_cast<DType>(static_cast<int>(kLastDType) + 1);
  EXPECT_ERROR(deserializePlan(serialize(plan)), "out of range");
}

TEST(RuntimePlan, ChecksItsBlocks) {
  const std::vector<std::function<void(Plan &)>> damages = {
      [](Plan &p) { p.blocks.pop_back(); },
      [](Plan &p) { p.init().arenaBytes = 1000; },
      [](Plan &p) { p.buffers[0].block = 1000; },
      [](Plan &p) { p.init().steps.push_back(p.main().steps.front()); },
      [](Plan &p) { firstLaunch(p).joinsPrevious = true; },
  };
  for (size_t i = 0; i < damages.size(); ++i) {
    SCOPED_TRACE(i);
    Plan plan = fullPlan();
    damages[i](plan);
    EXPECT_ERROR(deserializePlan(serialize(plan)), "the plan is malformed");
  }
}

/// Computes x + 5 * y with a launch group, a chain, a launch and a copy.
Plan everyStep() {
  PlanBuilder b;
  BufferId x = b.input("x");
  BufferId y = b.input("y");
  BufferId sum = b.temporary();
  BufferId twice = b.temporary();
  BufferId link = b.buffer({Buffer::Kind::Link, b.bytes});
  BufferId chained = b.temporary();
  BufferId last = b.temporary();
  auto add = [&](const char *name, std::vector<BufferId> buffers, bool joinsPrevious = false) {
    Launch launch = b.launch(addKernel, std::move(buffers));
    launch.name = name;
    launch.bytesMoved = launch.operations = b.bytes;
    launch.joinsPrevious = joinsPrevious;
    return launch;
  };
  Chain chain{{add("c", {sum, twice, link}), add("d", {link, y, chained})},
              b.one,
              b.n,
              b.one,
              {b.constant(8)}};
  b.plan.main().steps = {add("a", {x, y, sum}), add("b", {y, y, twice}, true), chain,
                         add("e", {chained, y, last}), Copy{last, b.output()}};
  return b.plan;
}

TEST(RuntimePlan, RunsEveryKindOfStepTogetherOrOneByOne) {
  Executable executable(deserializePlan(serialize(everyStep())), {}, 2);
  std::string seen;
  auto record = [&](const LaunchEvent &event, const std::function<void()> &run) {
    seen += event.launch.name;
    run();
  };
  EXPECT_EQ(call(executable, {{1, 2, 3}, {10, 20, 30}}), (Values{51, 102, 153}));
  EXPECT_EQ(call(executable, {{3, 2, 1}, {10, 20, 30}}, record), (Values{53, 102, 151}));
  EXPECT_EQ(seen, "abcde");
  EXPECT_EQ(call(executable, {{}, {}}), Values{});
}

TEST(RuntimePlan, ReadersSeeTheLaunchesOfAChain) {
  const Plan plan = everyStep();
  std::string seen;
  forEachLaunch(plan, [&](const Launch &launch) { seen += launch.name; });
  EXPECT_EQ(seen, "abcde");
  EXPECT_EQ(countSteps<Copy>(plan, mainBlock), 1U);
  EXPECT_TRUE(hasChains(plan));
  EXPECT_FALSE(hasChains(fullPlan()));
}

TEST(RuntimePlan, ChecksAChain) {
  const std::vector<std::function<void(Chain &)>> damages = {
      [](Chain &c) { c.batches = 1000; },
      [](Chain &c) { c.rows = 1000; },
      [](Chain &c) { c.blockRows = 1000; },
      [](Chain &c) { c.rowBytes[0] = 1000; },
      [](Chain &c) { c.rowBytes.clear(); },
      [](Chain &c) { c.launches.pop_back(); },
      [](Chain &c) { c.launches[0].buffers.clear(); },
      [](Chain &c) { c.launches[1].joinsPrevious = true; },
      [](Chain &c) { std::swap(c.launches[0], c.launches[1]); },
  };
  for (size_t i = 0; i < damages.size(); ++i) {
    SCOPED_TRACE(i);
    Plan plan = everyStep();
    damages[i](std::get<Chain>(plan.main().steps[2]));
    EXPECT_ERROR(deserializePlan(serialize(plan)), "the plan is malformed");
  }
}

TEST(RuntimePlan, ListsOnlyTheFeaturesThatItUses) {
  auto lists = [](const Plan &plan, std::string_view feature) {
    Bytes bytes = serialize(plan);
    return !std::ranges::search(bytes, feature).empty();
  };
  Plan plan = fullPlan();
  EXPECT_FALSE(lists(plan, "chains") || lists(plan, "devices"));
  EXPECT_TRUE(lists(everyStep(), "chains"));
  plan.device = DeviceKind::Cuda;
  EXPECT_TRUE(lists(plan, "devices"));
}

} // namespace
} // namespace fusec::runtime_test
