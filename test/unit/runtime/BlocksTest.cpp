// Branches, loops and sizes from data, in hand-made plans.
#include "runtime/execution/PeakMemory.h"
#include "runtime/plan/PlanFormat.h"
#include "runtime/plan/Steps.h"
#include "runtime/support/Interrupt.h"
#include "runtime/threads/Crew.h"
#include "test/unit/runtime/PlanBuilder.h"

#include <gtest/gtest.h>

#include <atomic>
#include <set>
#include <thread>

#include <sys/wait.h>
#include <unistd.h>

namespace fusec::runtime_test {
namespace {

using Kind = Buffer::Kind;

struct FlowBuilder : PlanBuilder {
  BlockId block() {
    plan.blocks.push_back({.arenaBytes = zero});
    return plan.blocks.size() - 1;
  }
  SizeId assigned(const std::string &origin) {
    plan.sizeOrigins.push_back(origin);
    return size(SizeOp::Kind::Assigned, std::ssize(plan.sizeOrigins) - 1, one);
  }
  BufferId inCell(Kind kind, BlockId owner = mainBlock) {
    return buffer({.kind = kind, .bytes = bytes, .block = owner, .cell = cells++});
  }

  uint32_t cells = 0;
};

constexpr BlockId afterRead = 2;
constexpr BlockId body = 3;

/// Adds y to x as many times as the first element of `steps` says, and stacks twice each sum.
Plan repeatedSums() {
  FlowBuilder b;
  BufferId x = b.input("x");
  BufferId y = b.input("y");
  BufferId steps = b.input("steps");
  SizeId limit = b.assigned("node 'count'");
  SizeId counter = b.assigned("node 'loop'");
  b.plan.main().steps = {ReadSizes{steps, {limit}}};
  BlockId next = b.block();
  b.plan.main().next = next;
  b.block();

  BufferId start = b.inCell(Kind::Held, afterRead);
  BufferId state = b.inCell(Kind::Received);
  BufferId sum = b.inCell(Kind::Held, body);
  Stack stack{b.buffer({Kind::Row, b.bytes}), b.inCell(Kind::Received)};
  b.plan.buffers[stack.all].bytes = b.size(SizeOp::Kind::Mul, limit, b.bytes);
  b.plan.blocks[afterRead].steps = {
      Copy{x, start}, Move{start, state},
      Loop{.counter = counter, .limit = limit, .body = body, .stacks = {stack}}};
  b.plan.blocks[body].steps = {b.launch(addKernel, {state, y, sum}),
                               b.launch(addKernel, {sum, sum, stack.row}), Move{sum, state}};
  b.plan.outputs = {{"last", DType::I64, {b.n}, {"n"}, {b.one}, state},
                    {"all", DType::I64, {limit, b.n}, {"k", "n"}, {b.n, b.one}, stack.all}};
  return b.plan;
}

Loop &loopOf(Plan &plan) { return std::get<Loop>(plan.blocks[afterRead].steps.back()); }

TEST(RuntimeBlocks, RunALoopWhoseLengthIsData) {
  Executable executable(deserializePlan(serialize(repeatedSums())), {}, 2);
  std::vector<Tensor> three = outputsOf(executable, {{1, 2}, {10, 20}, {3, 0}});
  std::vector<Tensor> none = outputsOf(executable, {{5, 6}, {10, 20}, {0, 0}});
  EXPECT_EQ(valuesOf(three[0]), (Values{31, 62}));
  EXPECT_EQ(valuesOf(three[1]), (Values{22, 44, 42, 84, 62, 124}));
  EXPECT_EQ(valuesOf(none[0]), (Values{5, 6}));
  EXPECT_EQ(none[1].sizes, (Values{0, 2}));
  EXPECT_ERROR(call(executable, {{1}, {1}, {-4}}), "node 'count' gives the size -4, which is neg");
  EXPECT_ERROR(call(executable, {{1}, {1}, {INT64_MAX}}), "node 'loop' stacks");
  EXPECT_ERROR(call(executable, {{}, {}, {}}), "a step reads more than its buffer holds");
  EXPECT_EQ(call(executable, {{1}, {1}, {1}}), Values{2});
}

TEST(RuntimeBlocks, SwapTheStateAndWriteRowsWhereTheyStay) {
  Executable executable(repeatedSums(), {}, 1);
  std::vector<void *> results;
  auto note = [&](const LaunchEvent &event, const std::function<void()> &run) {
    results.push_back(event.buffers.back());
    run();
  };
  std::vector<Tensor> outputs = outputsOf(executable, {{1}, {1}, {50}}, note);
  ASSERT_EQ(results.size(), 100U);
  std::set<void *> states;
  for (size_t step = 0; step < 50; ++step) {
    states.insert(results[2 * step]);
    EXPECT_EQ(results[2 * step + 1], elements(outputs[1].data) + step);
  }
  EXPECT_EQ(states.size(), 2U);
  EXPECT_TRUE(states.contains(outputs[0].data));
}

TEST(RuntimeBlocks, AGuardFailsOnlyWhereItIsReached) {
  Plan plan = repeatedSums();
  plan.sizes.push_back({SizeOp::Kind::Constant, -1});
  plan.blocks[body].guards = {{static_cast<SizeId>(plan.sizes.size() - 1), "never", true}};
  const std::vector inputs{tensorOf({1}), tensorOf({1}), tensorOf({1})};
  Executable retries(plan, {}, 1);
  EXPECT_EQ(call(retries, {{7}, {1}, {0}}), Values{7});
  EXPECT_EQ(std::get<Mismatch>(retries.run(inputs)).message, "never");
  plan.blocks[body].guards[0].mayRetry = false;
  EXPECT_ERROR(Executable(plan, {}, 1).run(inputs), "never");
}

TEST(RuntimeBlocks, AnEmptyLoopCanBeInterrupted) {
  Plan plan = repeatedSums();
  plan.blocks[body].steps.clear();
  loopOf(plan).stacks.clear();
  plan.outputs.pop_back();
  Executable executable(plan, {}, 1);
  int checks = 0;
  setInterruptCheck([](void *count) -> int { return ++*static_cast<int *>(count) > 100; }, &checks);
  EXPECT_THROW(call(executable, {{1}, {1}, {INT64_MAX}}), Interrupted);
  setInterruptCheck(nullptr, nullptr);
  EXPECT_EQ(call(executable, {{1}, {1}, {5}}), Values{1});
}

TEST(RuntimeBlocks, ADryRunCountsTheStateTwiceAndTheStackOnce) {
  constexpr int64_t length = 1 << 20;
  Tensor shape{DType::I64, {length}, {1}};
  int64_t peak = peakBytesOfCall(repeatedSums(), {}, 1, std::vector(3, shape));
  EXPECT_EQ(peak / (8 * length), 4); // The estimates give the stack two rows.
}

TEST(RuntimeBlocks, AreChecked) {
  constexpr uint32_t wild = 1000;
  auto steps = [](Plan &plan, BlockId block) -> auto & { return plan.blocks[block].steps; };
  const std::vector<std::function<void(Plan &)>> damages = {
      [](Plan &p) { p.main().next = wild; },
      [](Plan &p) { p.main().next = noBlock; },
      [](Plan &p) { p.main().next = initBlock; },
      [](Plan &p) { p.init().next = body; },
      [](Plan &p) { p.blocks[afterRead].next = body; },
      [](Plan &p) { p.blocks[body].next = afterRead; },
      [](Plan &p) { p.blocks[body].next = body; },
      [](Plan &p) { p.blocks[body].guards = {{wild}}; },
      [](Plan &p) { p.sizeOrigins.pop_back(); },
      [](Plan &p) { p.sizes[loopOf(p).counter].b = loopOf(p).counter; },
      [](Plan &p) { p.buffers.back().cell = wild; },
      [](Plan &p) { loopOf(p).body = afterRead; },
      [](Plan &p) { loopOf(p).body = wild; },
      [](Plan &p) { loopOf(p).counter = 0; },
      [](Plan &p) { loopOf(p).limit = wild; },
      [](Plan &p) { loopOf(p).hasCondition = true; },
      [](Plan &p) { loopOf(p).stacks[0].row = 0; },
      [](Plan &p) { loopOf(p).stacks[0].all = wild; },
      [&](Plan &p) { steps(p, afterRead).push_back(steps(p, afterRead).front()); },
      [&](Plan &p) { steps(p, initBlock) = steps(p, mainBlock); },
      [&](Plan &p) { std::get<Move>(steps(p, body).back()).from = 0; },
      [&](Plan &p) { std::get<Move>(steps(p, body).back()).to = 0; },
      [&](Plan &p) { steps(p, mainBlock) = {ReadSizes{wild}}; },
      [&](Plan &p) { steps(p, mainBlock) = {ReadSizes{0, {wild}}}; },
      [&](Plan &p) { steps(p, body) = {Assign{{}, {loopOf(p).counter}}}; },
      [&](Plan &p) { steps(p, body) = {Assign{{wild}, {loopOf(p).counter}}}; },
      [&](Plan &p) { steps(p, afterRead) = {If{0, body, body}}; },
  };
  for (size_t i = 0; i < damages.size(); ++i) {
    SCOPED_TRACE(i);
    Plan plan = repeatedSums();
    damages[i](plan);
    EXPECT_ERROR(deserializePlan(serialize(plan)), "the plan is malformed");
  }
}

TEST(RuntimeBlocks, MayFollowEachOtherWithoutEndButNotNestSo) {
  auto manyBlocks = [](size_t count, bool nested) {
    FlowBuilder b;
    BufferId x = b.input("x");
    b.plan.main().steps = {Copy{x, b.output()}};
    SizeId counter = b.assigned("node 'loop'");
    for (BlockId last = mainBlock; count-- > 0;) {
      BlockId added = b.block();
      if (nested)
        b.plan.blocks[last].steps.emplace_back(Loop{counter, b.zero, added});
      else
        b.plan.blocks[last].next = added;
      last = added;
    }
    return b.plan;
  };
  EXPECT_EQ(call(Executable(manyBlocks(100000, false), {}, 1), {{4}}), Values{4});
  EXPECT_EQ(call(Executable(manyBlocks(maxNesting, true), {}, 1), {{4}}), Values{4});
  EXPECT_ERROR(Executable(manyBlocks(maxNesting + 1, true), {}, 1), "nested too deeply");
}

TEST(RuntimeCrew, RunsEachTaskOnceHoweverItIsShared) {
  Crew crew;
  for (int round = 0; round < 50; ++round) {
    for (int64_t tasks : {0, 1, 2, 7, 100})
      for (unsigned threads : {2, 1, 3})
        for (unsigned pieces : {1, 4}) {
          std::vector<int> runs(tasks);
          crew.run(tasks, threads, pieces, [&](int64_t begin, int64_t end, unsigned member) {
            for (int64_t task = begin; task < end; ++task)
              runs[task] += member < threads ? 1 : 2;
          });
          ASSERT_EQ(runs, std::vector(tasks, 1));
        }
    // Long enough for the threads to leave.
    if (round % 10 == 0)
      std::this_thread::sleep_for(4 * spinTime);
    if (round % 7 == 0)
      crew.dismiss();
  }
}

TEST(RuntimeCrew, RethrowsTheLowestFailureAndGoesOn) {
  Crew crew;
  auto failing = [](int64_t begin, int64_t, unsigned) {
    if (begin > 0)
      fail("from {}", begin);
  };
  for (int round = 0; round < 100; ++round) {
    EXPECT_ERROR(crew.run(9, 3, 1, failing), "from 3");
    EXPECT_NO_THROW(crew.run(9, 3, 1, [](int64_t, int64_t, unsigned) {}));
  }
}

TEST(RuntimeSeeds, RepeatOnlyWithAStart) {
  SeedSequence first(7);
  SeedSequence again(7);
  SeedSequence next(8);
  SeedSequence fresh(std::nullopt);
  std::set<uint64_t> seen;
  for (uint64_t calls = 0; calls < 100; ++calls) {
    CallSeed seed = first.next().settled();
    EXPECT_EQ(seed.earlierCalls, calls);
    EXPECT_EQ(seed.value, again.next().settled().value);
    seen.insert({*seed.value, *next.next().settled().value, *fresh.next().settled().value});
  }
  EXPECT_EQ(seen.size(), 300U);
  FixedSeed fixed(5);
  EXPECT_EQ(first.next().settled().value, 5U);
}

TEST(RuntimeSeeds, DifferAfterAFork) {
  SeedSequence seeds(std::nullopt);
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  pid_t child = fork();
  uint64_t own = *seeds.next().settled().value;
  if (child == 0)
    _exit(write(ends[1], &own, sizeof(own)) < 0);
  uint64_t childs = own;
  EXPECT_EQ(read(ends[0], &childs, sizeof(childs)), 8);
  EXPECT_NE(own, childs);
  waitpid(child, nullptr, 0);
  for (int end : ends)
    close(end);
}

} // namespace
} // namespace fusec::runtime_test
