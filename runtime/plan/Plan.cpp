#include "runtime/plan/Plan.h"

#include <algorithm>

namespace fusec {

std::optional<size_t> updatedInput(const Plan &plan, const Port &output) {
  auto found = std::ranges::find(plan.inputs, output.buffer, &Port::buffer);
  return found == plan.inputs.end() ? std::nullopt
                                    : std::optional<size_t>(found - plan.inputs.begin());
}

} // namespace fusec
