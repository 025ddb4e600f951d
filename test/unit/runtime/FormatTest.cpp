// How stored structs grow, and what the readers of both formats make of bad bytes.
#include "runtime/artifact/Version1.h"
#include "runtime/plan/Tagged.h"
#include "test/unit/runtime/PlanBuilder.h"

#include <gtest/gtest.h>

namespace fusec {
namespace {

using Bytes = std::vector<uint8_t>;

/// One struct, as two versions of fusec know it.
struct Earlier {
  uint32_t count = 7;
  std::vector<int64_t> values;
  std::vector<std::variant<uint32_t, std::string>> steps;
};

struct Later {
  uint32_t count = 7;
  std::vector<int64_t> values;
  std::vector<std::variant<uint32_t, std::string, int64_t>> steps;
  std::string note = "none";
};

} // namespace

namespace tagged {

template <>
constexpr auto fields<Earlier> =
    std::tuple(field(1, &Earlier::count), field(2, &Earlier::values), field(4, &Earlier::steps));
template <>
constexpr auto fields<Later> = std::tuple(field(1, &Later::count), field(2, &Later::values),
                                          field(3, &Later::note), field(4, &Later::steps));

} // namespace tagged

namespace {

constexpr tagged::Feature<Later> laterFeatures[] = {
    {"loops", [](const Later &later) {
       return std::ranges::any_of(later.steps, [](auto &step) { return step.index() == 2; });
     }}};

template <typename T>
T readAs(const Bytes &bytes) {
  T value{};
  tagged::readMessage(std::string(bytes.begin(), bytes.end()), value);
  return value;
}

Bytes bytesOf(const std::string &text) { return {text.begin(), text.end()}; }

TEST(RuntimeTagged, SkipsAFieldThatItDoesNotKnow) {
  Later later{0, {INT64_MIN, -1, 0}, {0U, ""}, "new"};
  auto earlier = tagged::read<Earlier>(bytesOf(tagged::write(later, laterFeatures)), {});
  EXPECT_EQ(earlier.count, 0U);
  EXPECT_EQ(earlier.values, later.values);
  EXPECT_EQ(earlier.steps, (decltype(earlier.steps){0U, ""}));
}

TEST(RuntimeTagged, LeavesAnAbsentFieldAtItsDefault) {
  auto later = tagged::read<Later>(bytesOf(tagged::write(Earlier{3}, {})), laterFeatures);
  EXPECT_EQ(later.count, 3U);
  EXPECT_EQ(later.note, "none");
}

TEST(RuntimeTagged, NamesAFeatureThatItDoesNotKnow) {
  Bytes bytes = bytesOf(tagged::write(Later{.steps = {int64_t{-5}}}, laterFeatures));
  EXPECT_EQ(std::get<int64_t>(tagged::read<Later>(bytes, laterFeatures).steps.at(0)), -5);
  EXPECT_ERROR(tagged::read<Earlier>(bytes, {}),
               "it needs the feature 'loops', which only a later fusec has");
}

TEST(RuntimeTagged, TrustsNoNumber) {
  EXPECT_EQ(readAs<Later>({0x08, 0xff, 0xff, 0xff, 0xff, 0x0f}).count, UINT32_MAX);
  EXPECT_ERROR(readAs<Later>({0x08, 0xff, 0xff, 0xff, 0xff, 0x1f}), "out of range");
  EXPECT_ERROR(readAs<Later>(Bytes(20, 0x80)), "out of range");
  EXPECT_ERROR((readAs<std::variant<uint32_t, std::string>>({0x18, 0})), "out of range");
  EXPECT_ERROR(readAs<Later>({0x0a, 0}), "a field of the wrong type");
  // As a list of numbers, a string, a message, and an unknown field.
  for (uint8_t key : {0x12, 0x1a, 0x22, 0x2a})
    EXPECT_ERROR(readAs<Later>({key, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 1}),
                 "ends too early");
}

TEST(RuntimeVersion1, TrustsNoNumber) {
  EXPECT_ERROR(readVersion1(Bytes(20, 0x80)), "out of range");
  EXPECT_ERROR(readVersion1(Bytes{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 1}), "ends too early");
}

/// A directory around a plan with these fields, and with the right checksum.
Bytes directoryAround(const Bytes &fields) {
  Bytes plan = bytesOf("\x89"
                       "fuseplan\x02");
  plan.insert(plan.end(), fields.begin(), fields.end());
  uint64_t hash = 0xcbf29ce484222325;
  for (uint8_t byte : plan)
    hash = (hash ^ byte) * 0x100000001b3;
  for (int shift = 0; shift < 64; shift += 8)
    plan.push_back(hash >> shift);
  plan.insert(plan.begin(), {0, 0, static_cast<uint8_t>(plan.size())});
  plan.resize(plan.size() + 3);
  return plan;
}

TEST(RuntimeVersion1, ChecksWhatItConverts) {
  // `rest` is the arena's size, the init steps, the steps, the chains, the code and the device.
  auto read = [](Bytes rest) {
    // No CPU feature, one size, and no port, guard or buffer.
    rest.insert(rest.begin(), {0, 1, 0, 0, 0, 0, 0, 0, 0});
    return readVersion1(directoryAround(rest));
  };
  EXPECT_EQ(read({0, 0, 0, 0, 0, 0}).plan.sizes.size(), 1U);
  EXPECT_ERROR(read({0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0, 0, 0, 0}), "uses size 4294967295");
  EXPECT_ERROR(read({0xff, 0xff, 0xff, 0xff, 0x1f, 0, 0, 0, 0, 0}), "out of range");
  EXPECT_ERROR(read({0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 1}), "ends too early");
  EXPECT_ERROR(read({0, 1, 2, 0, 0, 0, 0, 0, 0}), "out of range");
  EXPECT_ERROR(read({0, 1, 1, 9, 9, 0, 0, 0, 0}), "uses buffer 9");
  EXPECT_ERROR(read({0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0}), "a chain lacks its launches");
  EXPECT_ERROR(read({0, 0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0}), "a chain holds a copy");
  EXPECT_ERROR(read({0, 0, 0, 0, 0, 0, 0}), "bytes left over");
}

} // namespace
} // namespace fusec
