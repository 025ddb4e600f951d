#include "runtime/support/Fork.h"

#include "runtime/support/Futex.h"

#include <pthread.h>

namespace fusec {
namespace {

constexpr uint32_t forkPending = 1U << 31;
constexpr uint32_t oneAdmit = 1U << 18;

/// From the lowest bit: the number of threads that hold a guard, that of Admits, and `forkPending`.
constinit std::atomic<uint32_t> gate = 0;
constinit thread_local unsigned guardDepth = 0;

/// New guards queue behind a pending fork, which overlapping compiles would otherwise starve.
void passGate(uint32_t increment) {
  auto isShut = [&](uint32_t state) {
    return state & forkPending && (increment == forkPending || state < forkPending + oneAdmit);
  };
  uint32_t seen = gate.load();
  do {
    for (; isShut(seen); seen = gate.load())
      futexWait(&gate, seen);
  } while (!gate.compare_exchange_weak(seen, seen + increment));
}

void beforeFork() {
  if (guardDepth != 0)
    return;
  passGate(forkPending);
  for (uint32_t seen = gate.load(); seen != forkPending; seen = gate.load())
    futexWait(&gate, seen);
}

void afterFork() {
  if (guardDepth != 0)
    return;
  gate = 0;
  futexWakeAll(&gate);
}

[[gnu::constructor]] void watchForks() { pthread_atfork(beforeFork, afterFork, afterFork); }

} // namespace

ForkGuard::ForkGuard() {
  if (guardDepth++ == 0)
    passGate(1);
}

ForkGuard::~ForkGuard() {
  if (--guardDepth == 0 && --gate == forkPending)
    futexWakeAll(&gate);
}

bool ForkGuard::heldByThisThread() { return guardDepth != 0; }

ForkGuard::Borrow::Borrow(bool held) : held(held) { guardDepth += held; }

ForkGuard::Borrow::~Borrow() { guardDepth -= held; }

ForkGuard::Admit::Admit() : held(heldByThisThread()) {
  if (held && gate.fetch_add(oneAdmit) & forkPending)
    futexWakeAll(&gate);
}

ForkGuard::Admit::~Admit() {
  if (held)
    gate -= oneAdmit;
}

} // namespace fusec
