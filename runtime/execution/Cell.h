#pragma once

#include "runtime/memory/Memory.h"

#include <memory>

namespace fusec {

/// Host memory that changes hands: by a swap between two buffers, and to the caller as an output.
class Cell {
public:
  /// Null until it has room.
  std::byte *data() const { return start; }
  size_t capacity() const { return room; }

  /// Makes room for `bytes`, and not for many more. The contents may be lost.
  void fit(size_t bytes) {
    // Memory wanders from cell to cell, so without the upper limit all would end up large.
    if (!start || bytes > room || room / 2 > bytes + slackBytes)
      replace(bytes);
  }
  /// Makes room for `bytes`, and keeps the first `kept`.
  void grow(size_t bytes, size_t kept);
  void swap(Cell &other) noexcept {
    memory.swap(other.memory);
    std::swap(start, other.start);
    std::swap(room, other.room);
  }
  /// Leaves the cell empty. The result keeps `data()` alive.
  std::shared_ptr<void> release();

private:
  static constexpr size_t slackBytes = 512;

  void replace(size_t bytes);

  std::unique_ptr<MemoryBlock> memory;
  std::byte *start = nullptr;
  size_t room = 0;
};

} // namespace fusec
