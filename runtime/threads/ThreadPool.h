// The process's one pool of threads. It starts none until work needs them; they spin briefly after
// work and then sleep, take no asynchronous signals, and have 8 MB stacks. Any number of threads
// may use it at once, from inside a body too, and a forked child gets a fresh pool.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace fusec {

/// A larger request gets this many.
constexpr unsigned maxThreads = 1024;

/// The least of the CPU affinity, the cgroup's quota and OMP_NUM_THREADS. Read on first use, and
/// again in a forked child.
unsigned usableCores();

/// Runs the tasks in [begin, end). `member` is below the number of threads asked for, and no two
/// calls that overlap in time have the same one.
using TaskBody = std::function<void(int64_t begin, int64_t end, unsigned member)>;

/// Runs each of the tasks 0 to `tasks` - 1 once, on up to `threads` threads (0: every usable core),
/// the caller's among them, all in the caller's floating-point mode.
///
/// Each thread starts on a contiguous share, the same from one call to the next, and then helps
/// with what is left of the others. If bodies throw, the exception of the lowest range is rethrown
/// once all have ended.
void parallelFor(int64_t tasks, unsigned threads, const TaskBody &body);

/// Has idle threads of the pool call `body`, as the members from 1 to `members` - 1, while the
/// caller goes on. Some may never come, and one may call it again after it has returned. The
/// destructor waits for those that came. `body` must outlive this, and throw nothing.
class Helpers {
public:
  Helpers(unsigned members, const TaskBody &body);
  ~Helpers();
  Helpers(const Helpers &) = delete;
  Helpers &operator=(const Helpers &) = delete;

private:
  struct State;
  std::unique_ptr<State> state;
};

/// While one exists, parallelFor on this thread uses the host's threads instead of the pool, since
/// two pools that spin on the same cores ruin both. A forked child ignores it: libgomp hangs there.
class LentThreads {
public:
  /// Must call `work(context, member)` once for each member below `members`, on any threads and in
  /// any order, and return when all have.
  using Runner = void (*)(void *host, unsigned members,
                          void (*work)(void *context, unsigned member), void *context);

  /// A null runner means the pool.
  explicit LentThreads(Runner runner, void *host = nullptr);
  ~LentThreads();
  LentThreads(const LentThreads &) = delete;
  LentThreads &operator=(const LentThreads &) = delete;

  static bool areInUse();

private:
  Runner previous;
  void *previousHost;
};

} // namespace fusec
