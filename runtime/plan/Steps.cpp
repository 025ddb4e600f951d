#include "runtime/plan/Steps.h"

namespace fusec {

std::vector<const Launch *> launchesOf(const Plan &plan, BlockId block) {
  std::vector<const Launch *> launches;
  forEachLaunch(plan, block, [&](const Launch &launch) { launches.push_back(&launch); });
  return launches;
}

bool hasChains(const Plan &plan) {
  for (BlockId block = 0; block < plan.blocks.size(); ++block)
    if (countSteps<Chain>(plan, block) != 0)
      return true;
  return false;
}

} // namespace fusec
