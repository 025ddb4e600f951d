// A forked child has only the thread that forked, so whatever another thread had locked or half
// built stays that way for ever. These make `fork` wait for such work to end.
#pragma once

#include <mutex>

namespace fusec {

/// While one exists, `fork` on another thread waits. Guards nest, and extend to the threads of a
/// parallelFor. If a thread forks while it holds one, as a signal handler may, nothing waits, and
/// the child is only good for `exec` or `_exit`.
class ForkGuard {
public:
  ForkGuard();
  ~ForkGuard();
  ForkGuard(const ForkGuard &) = delete;
  ForkGuard &operator=(const ForkGuard &) = delete;

  static bool heldByThisThread();

  /// Puts this thread under the guard of one that waits for it, if that one holds any. Otherwise a
  /// waiting fork would stop this thread, and so wait for ever.
  class Borrow {
  public:
    explicit Borrow(bool held);
    ~Borrow();
    Borrow(const Borrow &) = delete;
    Borrow &operator=(const Borrow &) = delete;

  private:
    bool held;
  };

  /// Lets other threads take guards in spite of a waiting fork. It is for a holder that waits for
  /// the host's threads, which may first have to finish other calls.
  class Admit {
  public:
    Admit();
    ~Admit();
    Admit(const Admit &) = delete;
    Admit &operator=(const Admit &) = delete;

  private:
    bool held;
  };
};

/// Locks a mutex so that no child inherits it locked.
class ForkSafeLock {
public:
  explicit ForkSafeLock(std::mutex &mutex) : lock(mutex) {}

private:
  ForkGuard guard;
  std::scoped_lock<std::mutex> lock;
};

} // namespace fusec
