#pragma once

#include "compiler/plan/SizeTable.h"
#include "dialects/expr/Ranges.h"

#include <map>
#include <vector>

namespace fusec {

/// Places the temporaries of one block of the plan in one piece of memory, for all sizes at once.
/// Buffers that are never live together share a slot, which is as large as the largest of them.
class Arena {
public:
  explicit Arena(Ranges ranges) : ranges(std::move(ranges)) {}

  void acquire(BufferId buffer, const Expr &bytes);
  void release(BufferId buffer);
  /// Sets the buffers' offsets, and gives the arena's size.
  SizeId assignOffsets(Plan &plan, SizeTable &sizes) const;

private:
  struct Slot {
    std::vector<BufferId> buffers;
    double typicalBytes = 0;
  };

  Ranges ranges;
  std::vector<Slot> slots;
  std::map<BufferId, size_t> slotOf;
  /// By typical size; among equals, the last one released comes last.
  std::multimap<double, size_t> freeSlots;
};

} // namespace fusec
