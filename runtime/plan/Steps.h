// How to read the steps of a plan without running them. Other code comes here, so that a new kind
// of step is taught to this file, the validator and the walker (runtime/execution/Walk.h) alone.
#pragma once

#include "runtime/plan/Plan.h"

#include <array>
#include <span>

namespace fusec {

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

/// Calls `visit` with each step of one block, in order. A chain is followed by its launches.
/// `AnyPlan` is Plan or const Plan.
template <typename AnyPlan, typename Visit>
void forEachOwnStep(AnyPlan &plan, BlockId block, Visit &&visit) {
  auto visitWithParts = [&]<typename Kind>(Kind &step) {
    visit(step);
    if constexpr (std::is_same_v<const Kind, const Chain>)
      for (auto &launch : step.launches)
        visit(launch);
  };
  for (auto &step : plan.blocks[block].steps)
    std::visit(visitWithParts, step);
}

/// The blocks of the body that starts with `first`, and of the branches and loops in it, in the
/// order of the model.
std::vector<BlockId> blocksFrom(const Plan &plan, BlockId first);

/// Calls `visit` with each step of those blocks, once.
template <typename AnyPlan, typename Visit>
void forEachStep(AnyPlan &plan, BlockId first, Visit visit) {
  for (BlockId block : blocksFrom(plan, first))
    forEachOwnStep(plan, block, visit);
}

/// The same for one kind of step.
template <typename Wanted, typename AnyPlan, typename Visit>
void forEach(AnyPlan &plan, BlockId block, Visit visit) {
  forEachStep(plan, block, [&]<typename Kind>(Kind &step) {
    if constexpr (std::is_same_v<const Kind, const Wanted>)
      visit(step);
  });
}

template <typename AnyPlan, typename Visit>
void forEachLaunch(AnyPlan &plan, BlockId block, Visit visit) {
  forEach<Launch>(plan, block, visit);
}

/// In every block, starting with the main one.
template <typename AnyPlan, typename Visit>
void forEachLaunch(AnyPlan &plan, Visit visit) {
  for (BlockId first : {mainBlock, initBlock})
    forEachLaunch(plan, first, visit);
}

inline std::array<BufferId, 2> buffersOf(const Copy &copy) { return {copy.from, copy.to}; }

/// Makes a visitor of steps that calls `visit` with the buffers whose contents a step uses.
template <typename Visit>
auto visitingUses(Visit &visit) {
  using Buffers = std::span<const BufferId>;
  return Overloaded{[&](const Launch &launch) { visit(Buffers(launch.buffers)); },
                    [&](const Copy &copy) { visit(Buffers(buffersOf(copy))); },
                    [&](const ReadSizes &read) { visit(Buffers(&read.from, 1)); },
                    [&](const If &branch) { visit(Buffers(&branch.condition, 1)); },
                    [](const auto &) {}};
}

template <typename Visit>
void forEachUse(const Plan &plan, BlockId block, Visit visit) {
  forEachStep(plan, block, visitingUses(visit));
}

template <typename Kind>
size_t countSteps(const Plan &plan, BlockId block) {
  size_t count = 0;
  forEach<Kind>(plan, block, [&](const Kind &) { ++count; });
  return count;
}

/// The bodies of an If or a Loop; none for another step.
std::vector<BlockId> bodiesOf(const Step &step);
std::vector<const Launch *> launchesOf(const Plan &plan, BlockId block);
bool hasChains(const Plan &plan);

} // namespace fusec
