#include "runtime/hooks/Hooks.h"

#include "runtime/hooks/CorruptionCheck.h"
#include "runtime/plan/Steps.h"

#include <algorithm>
#include <utility>

namespace fusec {

struct Hook {
  LaunchObserver observer;
  const void *key;
  const Hook *outer;
};

namespace {

struct ThreadHooks {
  const Hook *top = nullptr;
  /// From here out they are borrowed, and cannot be removed.
  const Hook *floor = nullptr;
  bool isUnwatched = false;
};

constinit thread_local ThreadHooks own;

void runThrough(const Hook *hook, const LaunchEvent &event, const std::function<void()> &run) {
  if (!hook)
    return run();
  // Otherwise a hook that calls a program would never end.
  BorrowedHooks outer(hook->outer);
  hook->observer(event, [&] { runThrough(hook->outer, event, run); });
}

} // namespace

void pushHook(LaunchObserver observer, const void *key) {
  own.top = new Hook{std::move(observer), key, own.top};
}

bool popHook(const void *key) {
  if (own.top == own.floor || own.top->key != key)
    return false;
  delete std::exchange(own.top, own.top->outer);
  return true;
}

const Hook *innermostHook() { return own.top; }

BorrowedHooks::BorrowedHooks(const Hook *innermost)
    : previousTop(std::exchange(own.top, innermost)),
      previousFloor(std::exchange(own.floor, innermost)) {}

BorrowedHooks::~BorrowedHooks() {
  while (own.top != own.floor)
    popHook(own.top->key);
  own.top = previousTop;
  own.floor = previousFloor;
}

Unwatched::Unwatched() : previous(std::exchange(own.isUnwatched, true)) {}

Unwatched::~Unwatched() { own.isUnwatched = previous; }

Watchers::Watchers(const LaunchObserver &observer) : observer(observer ? &observer : nullptr) {
  const ThreadHooks &thread = own;
  if (thread.isUnwatched)
    return;
  hooks = thread.top;
  checksCorruption = isCheckingCorruption();
}

void Watchers::chooseLaunches(const Plan &plan, BlockId block) {
  size_t count = 0;
  forEachOwnStep(plan, block, Overloaded{[&](const Launch &) { ++count; }, [](const auto &) {}});
  twice = chooseLaunchesToCheck(count);
}

bool Watchers::runsAnyTwice(size_t first, size_t count) const {
  return std::any_of(twice.begin() + first, twice.begin() + first + count, std::identity());
}

void Watchers::launch(size_t number, const LaunchEvent &event,
                      const std::function<void()> &run) const {
  auto hooked = [&](const std::function<void()> &kernel) { runThrough(hooks, event, kernel); };
  auto checked = [&] {
    if (!twice.empty() && twice[number])
      runTwice(event, run, std::ref(hooked));
    else
      hooked(run);
  };
  if (observer)
    (*observer)(event, std::ref(checked));
  else
    checked();
}

} // namespace fusec
