#include "runtime/plan/Plan.h"
#include "runtime/plan/Archive.h"
#include "test/unit/runtime/PlanBuilder.h"

#include <gtest/gtest.h>

#include <functional>

namespace fusec::runtime_test {
namespace {

using Bytes = std::vector<uint8_t>;

Launch &firstLaunch(Plan &plan) { return std::get<Launch>(plan.steps.front()); }

/// Has something in every field, and computes what `addTwice` does.
Plan fullPlan() {
  PlanBuilder b = addTwice();
  b.constant(INT64_MIN);
  b.plan.cpuFeatures = {"sse2"};
  b.plan.guards = {{b.one, "never fails"}};
  SizeId three = b.constant(3);
  b.plan.init = {Copy{b.buffer({Buffer::Kind::Constant, three, b.zero, "table", {1, 200, 3}}),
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
  EXPECT_EQ(plan.buffers[std::get<Copy>(plan.init.at(0)).from].contents, (Bytes{1, 200, 3}));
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
      [](Plan &p) { p.arenaBytes = wild; },
      [](Plan &p) { p.code[0].entry = wild; },
      [](Plan &p) { p.init.push_back(p.steps.back()); },
      [](Plan &p) { p.steps.push_back(p.init[0]); },
      [](Plan &p) { std::get<Copy>(p.init[0]).from = wild; },
      [](Plan &p) { std::get<Copy>(p.init[0]).to = wild; },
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
  plan.inputs[0].type = static_cast<DType>(static_cast<int>(DType::F64) + 1);
  EXPECT_ERROR(deserializePlan(serialize(plan)), "out of range");
}

template <typename T>
T readAs(const Bytes &bytes) {
  T value{};
  archive::Reader(bytes).read(value);
  return value;
}

TEST(RuntimeArchive, TrustsNoNumber) {
  EXPECT_EQ(readAs<uint32_t>({0xff, 0xff, 0xff, 0xff, 0x0f}), UINT32_MAX);
  EXPECT_ERROR(readAs<uint32_t>({0xff, 0xff, 0xff, 0xff, 0x1f}), "out of range");
  EXPECT_ERROR(readAs<uint64_t>(Bytes(20, 0x80)), "out of range");
  EXPECT_ERROR((readAs<std::variant<uint32_t, std::string>>({2, 0})), "out of range");
  Bytes hugeLength = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 1};
  EXPECT_ERROR(readAs<std::string>(hugeLength), "ends too early");
  EXPECT_ERROR(readAs<Values>(hugeLength), "ends too early");
}

} // namespace
} // namespace fusec::runtime_test
