#include "runtime/threads/Crew.h"

#include <algorithm>
#include <utility>

namespace fusec {
namespace {

/// How often to ask again for threads that were busy with another caller.
constexpr uint64_t runsPerAttempt = 1024;

/// Where part `index` of so many even parts of `count` starts.
int64_t startOf(int64_t index, int64_t parts, int64_t count) {
  return count / parts * index + std::min(index, count % parts);
}

} // namespace

void Crew::Order::runShare(unsigned share, unsigned member) const {
  int64_t begin = startOf(share, shares, tasks);
  int64_t count = startOf(share + 1, shares, tasks) - begin;
  int64_t parts = std::clamp<int64_t>(pieces, 1, count);
  for (int64_t part = parts; part-- > 0;)
    call(*this, begin + startOf(part, parts, count), begin + startOf(part + 1, parts, count),
         member);
}

void Crew::run(Order next) {
  if (next.tasks <= 0)
    return;
  next.shares = std::min<int64_t>({next.shares, maxThreads, next.tasks});
  if (next.shares == 1)
    return next.runShare(0, 0);
  if (LentThreads::areInUse())
    return parallelFor(next.shares, next.shares, [&](int64_t begin, int64_t end, unsigned member) {
      for (int64_t share = begin; share < end; ++share)
        next.runShare(share, member);
    });
  if (!helpers || next.shares > seats.size() || anyLeft.load(std::memory_order_relaxed) ||
      (runs >= runsPerAttempt && arrived.load(std::memory_order_relaxed) + 1 < seats.size()))
    gather(next.shares);

  order = next;
  posted.store(++runs * runUnit + next.shares, std::memory_order_release);
  for (unsigned share = 0; share < next.shares; ++share)
    tryShare(runs, share, 0);
  std::exception_ptr failure;
  for (unsigned share = next.shares; share-- > 0;) {
    Seat &seat = seats[share];
    while (!spinUntil([&] { return seat.ticket.load(std::memory_order_acquire) == 2 * runs; })) {
    }
    if (seat.failure)
      failure = std::exchange(seat.failure, nullptr);
  }
  if (failure)
    std::rethrow_exception(failure);
}

void Crew::tryShare(uint64_t number, unsigned share, unsigned member) {
  Seat &seat = seats[share];
  uint64_t seen = seat.ticket.load(std::memory_order_relaxed);
  if (seen >= 2 * number - 1 || !seat.ticket.compare_exchange_strong(seen, 2 * number - 1))
    return;
  try {
    order.runShare(share, member);
  } catch (...) {
    seat.failure = std::current_exception();
  }
  seat.ticket.store(2 * number, std::memory_order_release);
}

void Crew::serve(unsigned member) {
  ++arrived;
  for (uint64_t last = 0, now = 0;; last = now) {
    if (!spinUntil([&] { return (now = posted.load(std::memory_order_acquire)) != last; })) {
      anyLeft = true;
      return;
    }
    if (now == closed)
      return;
    if (member < now % runUnit)
      tryShare(now / runUnit, member, member);
  }
}

void Crew::gather(unsigned members) {
  dismiss();
  if (seats.size() != members)
    seats = std::vector<Seat>(members);
  for (Seat &seat : seats)
    seat.ticket.store(0, std::memory_order_relaxed);
  runs = 0;
  posted.store(0, std::memory_order_relaxed);
  arrived.store(0, std::memory_order_relaxed);
  anyLeft.store(false, std::memory_order_relaxed);
  helpers.emplace(members, serving);
}

void Crew::sendAway() {
  posted.store(closed, std::memory_order_release);
  helpers.reset();
}

} // namespace fusec
