#include "runtime/threads/InterruptibleFor.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

namespace fusec {
namespace {

/// Less is over in a moment anyway.
constexpr int64_t longWork = int64_t{1} << 32;
/// Hides what a kernel does once for each range.
constexpr std::chrono::milliseconds timePerCheck(25);

} // namespace

void interruptibleFor(int64_t tasks, unsigned threads, int64_t work, const TaskBody &body) {
  stopIfInterrupted();
  if (work < longWork || !hasInterruptCheck())
    return parallelFor(tasks, threads, body);

  // Measured, since `work` is capped, and one operation may cost a hundred of another.
  std::atomic<int64_t> tasksPerCheck = 1;
  std::thread::id caller = std::this_thread::get_id();
  std::atomic<bool> stopped = false;
  parallelFor(tasks, threads, [&](int64_t begin, int64_t end, unsigned member) {
    while (begin < end && !stopped) {
      int64_t count = std::min(end - begin, tasksPerCheck.load());
      auto start = std::chrono::steady_clock::now();
      body(begin, begin + count, member);
      if (count == tasksPerCheck && std::chrono::steady_clock::now() - start < timePerCheck)
        tasksPerCheck = 2 * count;
      begin += count;
      if (std::this_thread::get_id() == caller && isInterrupted())
        stopped = true;
    }
  });
  if (stopped)
    throw Interrupted();
}

} // namespace fusec
