#pragma once

#include "runtime/support/Fork.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace fusec {

/// While one exists and the compile has taken over a second, a terminal shows a line about it,
/// which is erased at the end. Of compiles that overlap, one has the line.
class Progress {
public:
  using Clock = std::chrono::steady_clock;

  /// Does nothing unless the descriptor `output` is a terminal. `start` is when the compile began,
  /// and `steps`, unless 0, how often `advance` will be called.
  Progress(int output, std::string_view activity, Clock::time_point start = Clock::now(),
           size_t steps = 0);
  ~Progress();
  Progress(const Progress &) = delete;
  Progress &operator=(const Progress &) = delete;

  /// On any thread.
  void advance() { ++stepsDone; }

private:
  void show();
  std::string line() const;

  /// A child would otherwise find the line taken for ever.
  ForkGuard guard;
  int output;
  std::string_view activity;
  Clock::time_point start;
  size_t steps;
  std::atomic<size_t> stepsDone = 0;
  std::mutex mutex;
  std::condition_variable wake;
  bool finished = false;
  /// A thread, since one pass or one kernel may take all the time.
  std::thread painter;
};

} // namespace fusec
