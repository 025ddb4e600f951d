#include "compiler/plan/Arena.h"

#include <set>

namespace fusec {

void Arena::acquire(BufferId buffer, const Expr &bytes) {
  double typical = ranges.typical(bytes);
  size_t index = slots.size();
  if (freeSlots.empty()) {
    slots.emplace_back();
  } else {
    // The smallest slot that fits, or else the largest. The latest is most likely still in the
    // cache.
    auto fitting = freeSlots.lower_bound(typical);
    auto chosen =
        std::prev(fitting == freeSlots.end() ? fitting : freeSlots.upper_bound(fitting->first));
    index = chosen->second;
    freeSlots.erase(chosen);
  }
  Slot &slot = slots[index];
  slot.buffers.push_back(buffer);
  slot.typicalBytes = std::max(slot.typicalBytes, typical);
  slotOf[buffer] = index;
}

void Arena::release(BufferId buffer) {
  size_t index = slotOf.at(buffer);
  freeSlots.emplace(slots[index].typicalBytes, index);
}

SizeId Arena::assignOffsets(Plan &plan, SizeTable &sizes) const {
  using enum SizeOp::Kind;
  constexpr int64_t kAlignment = 64;
  SizeId end = sizes.of(0);
  for (const Slot &slot : slots) {
    // The symbols of a loop are out of scope by now, so the sizes are those that the buffers have.
    std::set<SizeId> distinct;
    for (BufferId buffer : slot.buffers) {
      plan.buffers[buffer].offset = end;
      distinct.insert(plan.buffers[buffer].bytes);
    }
    SizeId largest = sizes.of(0);
    for (SizeId bytes : distinct)
      largest = sizes.add(Max, largest, bytes);
    SizeId lines = sizes.add(FloorDiv, sizes.add(Add, largest, sizes.of(kAlignment - 1)),
                             sizes.of(kAlignment));
    end = sizes.add(Add, end, sizes.add(Mul, lines, sizes.of(kAlignment)));
  }
  return end;
}

} // namespace fusec
