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

/// Calls `visit` with each Launch, Copy and Chain of a block, in the order in which they run. A
/// chain is followed by its launches. `AnyPlan` is Plan or const Plan.
template <typename AnyPlan, typename Visit>
void forEachStep(AnyPlan &plan, BlockId block, Visit visit) {
  auto visitWithParts = [&]<typename Kind>(Kind &step) {
    visit(step);
    if constexpr (std::is_same_v<const Kind, const Chain>)
      for (auto &launch : step.launches)
        visit(launch);
  };
  for (auto &step : plan.blocks[block].steps)
    std::visit(visitWithParts, step);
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
  for (BlockId block = 0; block < plan.blocks.size(); ++block)
    forEachLaunch(plan, block, visit);
}

inline std::array<BufferId, 2> buffersOf(const Copy &copy) { return {copy.from, copy.to}; }

/// Calls `visit` with the buffers of each launch and each copy.
template <typename Visit>
void forEachUse(const Plan &plan, BlockId block, Visit visit) {
  using Buffers = std::span<const BufferId>;
  forEachStep(plan, block,
              Overloaded{[&](const Launch &launch) { visit(Buffers(launch.buffers)); },
                         [&](const Copy &copy) { visit(Buffers(buffersOf(copy))); },
                         [](const Chain &) {}});
}

template <typename Kind>
size_t countSteps(const Plan &plan, BlockId block) {
  size_t count = 0;
  forEach<Kind>(plan, block, [&](const Kind &) { ++count; });
  return count;
}

std::vector<const Launch *> launchesOf(const Plan &plan, BlockId block);
bool hasChains(const Plan &plan);

} // namespace fusec
