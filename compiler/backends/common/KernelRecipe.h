#pragma once

#include "dialects/fuse/Schedules.h"
#include "passes/stages/Stages.h"

#include <memory>
#include <string>

namespace fusec {

/// All that is needed to make the code of one phase of one variant of a kernel.
struct KernelRecipe {
  std::string name;
  std::shared_ptr<const StagedKernel> kernel;
  ScheduleAttr schedule;
  unsigned phase;
};

} // namespace fusec
