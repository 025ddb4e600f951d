#include "runtime/plan/Plan.h"

#include <algorithm>

namespace fusec {

bool hasSeeds(const Plan &plan) {
  return std::ranges::any_of(plan.buffers, [](const Buffer &buffer) {
    return buffer.kind == Buffer::Kind::Seed || buffer.kind == Buffer::Kind::CallCount;
  });
}

size_t countCells(const Plan &plan) {
  size_t count = 0;
  for (const Buffer &buffer : plan.buffers)
    if (buffer.isInCell())
      count = std::max<size_t>(count, buffer.cell + 1);
  return count;
}

std::optional<size_t> updatedInput(const Plan &plan, const Port &output) {
  auto found = std::ranges::find(plan.inputs, output.buffer, &Port::buffer);
  if (found == plan.inputs.end() || findTie(plan, output))
    return std::nullopt;
  return found - plan.inputs.begin();
}

const Tie *findTie(const Plan &plan, const Port &port) {
  auto found = std::ranges::find(plan.ties, port.buffer,
                                 [&](const Tie &tie) { return plan.inputs[tie.input].buffer; });
  return found == plan.ties.end() ? nullptr : &*found;
}

} // namespace fusec
