// The numbers from which a call makes its random numbers.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

namespace fusec {

struct CallSeed {
  /// For a Seed buffer. Without one, the operating system is asked, so that neither another thread
  /// nor a forked child gets the same.
  std::optional<uint64_t> value;
  /// For a CallCount buffer.
  uint64_t earlierCalls = 0;

  /// With its value drawn. A FixedSeed goes before all else.
  CallSeed settled() const;
};

/// The seeds of a program's calls. Any number of threads may share one.
class SeedSequence {
public:
  /// With a start, the sequence is repeatable.
  explicit SeedSequence(std::optional<uint64_t> start) : start(start) {}

  CallSeed next() const;

private:
  std::optional<uint64_t> start;
  mutable std::atomic<uint64_t> calls = 0;
};

/// While one exists, each call of this thread has this seed, and counts as a first call.
class FixedSeed {
public:
  explicit FixedSeed(int64_t value);
  ~FixedSeed();
  FixedSeed(const FixedSeed &) = delete;
  FixedSeed &operator=(const FixedSeed &) = delete;

private:
  std::optional<uint64_t> previous;
};

} // namespace fusec
