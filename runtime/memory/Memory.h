#pragma once

#include <cstddef>
#include <utility>

namespace fusec {

/// `unit` is a power of two.
constexpr size_t roundUp(size_t value, size_t unit) { return (value + unit - 1) & ~(unit - 1); }

size_t pageBytes();

/// Null functions stand for our own allocator.
struct HostAllocator {
  void *(*allocate)(void *context, size_t bytes) = nullptr;
  void (*deallocate)(void *context, void *memory, size_t bytes) = nullptr;
  void *context = nullptr;

  bool operator==(const HostAllocator &) const = default;
};

/// While one exists, the blocks that this thread makes come from `allocator`.
class LentMemory {
public:
  explicit LentMemory(const HostAllocator &allocator);
  ~LentMemory();
  LentMemory(const LentMemory &) = delete;
  LentMemory &operator=(const LentMemory &) = delete;

  static HostAllocator current();

private:
  HostAllocator previous;
};

/// Owns uninitialised host memory, and may be freed on any thread. Large blocks are on huge pages,
/// and a few are kept when freed: faulting in a fresh output costs more than most kernels do.
class MemoryBlock {
public:
  static constexpr size_t alignment = 64;
  /// Limits on the freed blocks that the process keeps.
  static constexpr size_t maxCachedBlocks = 64;
  static constexpr size_t maxCachedBytes = size_t(512) << 20;

  MemoryBlock() = default;
  /// Has an address even for zero bytes. Throws Error if the memory cannot be had.
  explicit MemoryBlock(size_t bytes);
  MemoryBlock(MemoryBlock &&other) noexcept
      : start(std::exchange(other.start, nullptr)), capacity(std::exchange(other.capacity, 0)),
        host(std::exchange(other.host, {})) {}
  MemoryBlock &operator=(MemoryBlock other) noexcept {
    std::swap(start, other.start);
    std::swap(capacity, other.capacity);
    std::swap(host, other.host);
    return *this;
  }
  ~MemoryBlock();

  std::byte *data() const {
    auto address = reinterpret_cast<size_t>(start);
    return start + (roundUp(address, alignment) - address);
  }

  /// Makes room for `bytes`. The contents are lost if it has to grow.
  void reserve(size_t bytes);

  /// The size of the freed blocks that are being kept.
  static size_t cachedBytes();

private:
  std::byte *start = nullptr;
  size_t capacity = 0;
  HostAllocator host;
};

} // namespace fusec
