// The one interpreter of blocks. It decides what runs next, and leaves how to a runner: Frame for
// the CPU, or DeviceRunner's Call. PeakMemory runs those two without their work.
#pragma once

#include "runtime/hooks/Hooks.h"
#include "runtime/plan/Steps.h"

namespace fusec {

/// A runner knows each launch of a block by its number, which counts from 0 in the order of
/// `forEachLaunch`. It has these members, where `entered` is whatever it keeps for one block:
///
///   enter(BlockId)    Makes the block ready for the current sizes, and gives `entered`.
///   runLaunch(entered, launch, number, watchers)
///   runCopy(entered, copy)
///
/// If it can run a launch group or a chain on one team of threads, it also has these:
///
///   teamSize(entered, number)    How many launches from this one on would run together.
///   runTeam(entered, number)
template <typename Runner>
void walk(const Plan &plan, BlockId block, Runner &runner, const LaunchObserver &observer) {
  auto &&entered = runner.enter(block);
  Watchers watchers(plan, block, observer);
  size_t number = 0;
  auto runAlone = [&](const Launch &launch) {
    runner.runLaunch(entered, launch, number++, watchers);
  };
  // Gives the number of launches that it ran. Watchers must see them one by one.
  auto tryTeam = [&]() -> size_t {
    if constexpr (requires { runner.runTeam(entered, number); }) {
      if (size_t size = runner.teamSize(entered, number); size > 1 && !watchers.see(number, size)) {
        runner.runTeam(entered, number);
        number += size;
        return size;
      }
    }
    return 0;
  };

  const std::vector<Step> &steps = plan.blocks[block].steps;
  for (auto step = steps.begin(), end = steps.end(); step != end; ++step) {
    auto runLaunch = [&](const Launch &launch) {
      if (size_t size = tryTeam())
        step += size - 1;
      else
        runAlone(launch);
    };
    auto runChain = [&](const Chain &chain) {
      if (tryTeam() == 0)
        for (const Launch &launch : chain.launches)
          runAlone(launch);
    };
    auto runCopy = [&](const Copy &copy) { runner.runCopy(entered, copy); };
    std::visit(Overloaded{runLaunch, runChain, runCopy}, *step);
  }
}

} // namespace fusec
