#pragma once

#include <cstdint>
#include <vector>

namespace fusec {

/// Numbers the plan's cells (Buffer::cell), so that values which are never live together share one.
class Cells {
public:
  /// Gives a cell with one holder.
  uint32_t acquire() {
    if (unused.empty()) {
      unused.push_back(holders.size());
      holders.push_back(0);
    }
    uint32_t cell = unused.back();
    unused.pop_back();
    hold(cell);
    return cell;
  }
  void hold(uint32_t cell) { ++holders[cell]; }
  void drop(uint32_t cell) { dropped.push_back(cell); }

  /// Drops count only from here on, since a block's cells all get their memory on entry.
  void startBlock() {
    for (uint32_t cell : dropped)
      if (--holders[cell] == 0)
        unused.push_back(cell);
    dropped.clear();
  }

private:
  std::vector<unsigned> holders;
  std::vector<uint32_t> dropped;
  std::vector<uint32_t> unused;
};

} // namespace fusec
