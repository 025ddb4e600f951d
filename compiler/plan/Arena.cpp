#include "compiler/plan/Arena.h"

#include "llvm/ADT/STLExtras.h"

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
  if (!llvm::is_contained(slot.sizes, bytes))
    slot.sizes.push_back(bytes);
  slot.buffers.push_back(buffer);
  slot.typicalBytes = std::max(slot.typicalBytes, typical);
  slotOf[buffer] = index;
}

void Arena::release(BufferId buffer) {
  size_t index = slotOf.at(buffer);
  freeSlots.emplace(slots[index].typicalBytes, index);
}

SizeId Arena::assignOffsets(Plan &plan, SizeTable &sizes) const {
  constexpr int64_t kAlignment = 64;
  SizeId end = sizes.of(0);
  for (const Slot &slot : slots) {
    for (BufferId buffer : slot.buffers)
      plan.buffers[buffer].offset = end;
    SizeId largest = sizes.of(0);
    for (const Expr &bytes : slot.sizes)
      largest =
          sizes.add(SizeOp::Kind::Max, largest, sizes.of(ceilDiv(bytes, kAlignment) * kAlignment));
    end = sizes.add(SizeOp::Kind::Add, end, largest);
  }
  return end;
}

} // namespace fusec
