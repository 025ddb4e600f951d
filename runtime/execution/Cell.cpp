#include "runtime/execution/Cell.h"

#include <cstring>

namespace fusec {

void Cell::replace(size_t bytes) {
  // State that grows a little in each step should not move in each.
  size_t wanted = bytes > room && bytes < room + room / 2 ? room + room / 2 : bytes;
  *this = {};
  memory = std::make_unique<MemoryBlock>(wanted);
  start = memory->data();
  room = wanted;
}

void Cell::grow(size_t bytes, size_t kept) {
  if (kept == 0)
    return fit(bytes);
  if (bytes <= room)
    return;
  Cell larger;
  larger.replace(bytes);
  std::memcpy(larger.start, start, kept);
  *this = std::move(larger);
}

std::shared_ptr<void> Cell::release() { return std::exchange(*this, {}).memory; }

} // namespace fusec
