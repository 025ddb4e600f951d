#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace fusec::simulator {

/// Who accesses memory, and when. Time starts at 1, and moves on with each barrier and each block.
struct Moment {
  uint32_t time;
  uint32_t blockStart;
  uint16_t thread;
};

enum class Hazard : uint8_t { None, RaceInBlock, RaceBetweenBlocks, NeverWritten };

/// Remembers the latest accesses to some memory, to find two that nothing orders.
class RaceDetector {
public:
  /// Shared memory starts afresh with each block.
  RaceDetector(size_t bytes, bool isShared) : size(bytes), isShared(isShared) {}

  Hazard access(size_t offset, size_t bytes, bool writes, Moment now);

private:
  struct Cell {
    uint32_t written = 0;
    uint32_t read = 0;
    uint16_t writer = 0;
    uint16_t reader = 0;
  };

  Hazard against(uint32_t time, uint16_t thread, Moment now) const;

  size_t size;
  bool isShared;
  /// A cell stands for `1 << shift` bytes: as many as every access so far has in common.
  unsigned shift = 4;
  /// Global memory has none until it is written, which spares those of the weights.
  std::vector<Cell> cells;
};

} // namespace fusec::simulator
