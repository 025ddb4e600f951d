#pragma once

#include "runtime/threads/Spin.h"
#include "runtime/threads/ThreadPool.h"

#include <atomic>
#include <exception>
#include <new>
#include <optional>
#include <type_traits>
#include <vector>

namespace fusec {

/// Threads that stay with one caller for short work that comes again and again, as in a loop. A run
/// passes a few cache lines between the cores, where a parallelFor passes a dozen.
///
/// A thread does its whole share, the same each time, so that its part of the weights stays in its
/// own cache. The caller does the share of one that is not there. Threads leave if no work comes
/// for a while, and are called back when it does.
class Crew {
public:
  Crew() = default;
  ~Crew() { dismiss(); }
  Crew(const Crew &) = delete;
  Crew &operator=(const Crew &) = delete;

  /// As parallelFor, with at least one thread. Each share is done in `backwardPieces`, from the
  /// last to the first. `body` is copied, and should point to nothing that the caller writes often.
  template <typename Body>
  void run(int64_t tasks, unsigned threads, unsigned backwardPieces, const Body &body) {
    static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= sizeof(Order::body));
    Order next{[](const Order &own, int64_t begin, int64_t end, unsigned member) {
                 (*std::launder(reinterpret_cast<const Body *>(own.body)))(begin, end, member);
               },
               tasks, threads, backwardPieces};
    new (next.body) Body(body);
    run(next);
  }

  /// Gives the threads back to the pool. Do so before a parallelFor, which would find them taken.
  void dismiss() {
    if (helpers)
      sendAway();
  }

private:
  struct Order {
    void (*call)(const Order &, int64_t begin, int64_t end, unsigned member) = nullptr;
    int64_t tasks = 0;
    unsigned shares = 0;
    unsigned pieces = 0;
    alignas(void *) std::byte body[4 * sizeof(void *)]{};

    void runShare(unsigned share, unsigned member) const;
  };

  struct alignas(unsharedBytes) Seat {
    /// 2n - 1 while someone does this share of run n, and 2n once that is done.
    std::atomic<uint64_t> ticket = 0;
    std::exception_ptr failure;
  };

  /// `posted` is the run's number times this, plus its shares.
  static constexpr uint64_t runUnit = 2 * maxThreads;
  static constexpr uint64_t closed = UINT64_MAX;

  void run(Order next);
  void gather(unsigned members);
  void sendAway();
  void serve(unsigned member);
  void tryShare(uint64_t number, unsigned share, unsigned member);

  /// One cache line. Only one who holds a share of the posted run may read the order.
  alignas(unsharedBytes) std::atomic<uint64_t> posted = 0;
  Order order;

  alignas(unsharedBytes) std::vector<Seat> seats;
  std::atomic<unsigned> arrived = 0;
  std::atomic<bool> anyLeft = false;
  TaskBody serving = [this](int64_t, int64_t, unsigned member) { serve(member); };
  std::optional<Helpers> helpers;

  /// Since the threads were called.
  alignas(unsharedBytes) uint64_t runs = 0;
};

} // namespace fusec
