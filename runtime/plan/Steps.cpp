#include "runtime/plan/Steps.h"

#include <algorithm>

namespace fusec {

std::vector<BlockId> bodiesOf(const Step &step) {
  if (const auto *branch = std::get_if<If>(&step))
    return {branch->then, branch->otherwise};
  if (const auto *loop = std::get_if<Loop>(&step))
    return {loop->body};
  return {};
}

std::vector<BlockId> blocksFrom(const Plan &plan, BlockId first) {
  std::vector<BlockId> blocks;
  for (std::vector<BlockId> pending{first}; !pending.empty();) {
    const PlanBlock &block = plan.blocks[blocks.emplace_back(pending.back())];
    pending.pop_back();
    if (block.next != noBlock)
      pending.push_back(block.next);
    for (const Step &step : block.steps) {
      std::vector<BlockId> bodies = bodiesOf(step);
      pending.insert(pending.end(), bodies.rbegin(), bodies.rend());
    }
  }
  return blocks;
}

std::vector<const Launch *> launchesOf(const Plan &plan, BlockId block) {
  std::vector<const Launch *> launches;
  forEachLaunch(plan, block, [&](const Launch &launch) { launches.push_back(&launch); });
  return launches;
}

bool hasChains(const Plan &plan) {
  return std::ranges::any_of(plan.blocks, [](const PlanBlock &block) {
    return std::ranges::any_of(
        block.steps, [](const Step &step) { return std::holds_alternative<Chain>(step); });
  });
}

} // namespace fusec
