#include "runtime/threads/Interrupt.h"

#include <algorithm>
#include <atomic>
#include <chrono>

namespace fusec {
namespace {

/// Less is over in a moment anyway.
constexpr int64_t longWork = int64_t{1} << 32;
/// Hides what a kernel does once for each range.
constexpr std::chrono::milliseconds timePerCheck(25);

struct Check {
  int (*function)(void *context) = nullptr;
  void *context = nullptr;

  bool asksToStop() const { return function && function(context) != 0; }
};

constinit thread_local Check ownCheck;

} // namespace

void setInterruptCheck(int (*check)(void *context), void *context) { ownCheck = {check, context}; }

void stopIfInterrupted() {
  if (ownCheck.asksToStop())
    throw Interrupted();
}

void interruptibleFor(int64_t tasks, unsigned threads, int64_t work, const TaskBody &body) {
  stopIfInterrupted();
  if (work < longWork || !ownCheck.function)
    return parallelFor(tasks, threads, body);

  // Measured, since `work` is capped, and one operation may cost a hundred of another.
  std::atomic<int64_t> tasksPerCheck = 1;
  const Check *callers = &ownCheck;
  std::atomic<bool> stopped = false;
  parallelFor(tasks, threads, [&](int64_t begin, int64_t end, unsigned member) {
    while (begin < end && !stopped) {
      int64_t count = std::min(end - begin, tasksPerCheck.load());
      auto start = std::chrono::steady_clock::now();
      body(begin, begin + count, member);
      if (count == tasksPerCheck && std::chrono::steady_clock::now() - start < timePerCheck)
        tasksPerCheck = 2 * count;
      begin += count;
      if (&ownCheck == callers && ownCheck.asksToStop())
        stopped = true;
    }
  });
  if (stopped)
    throw Interrupted();
}

} // namespace fusec
