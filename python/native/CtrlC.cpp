#include "python/native/CtrlC.h"

#include "include/fusec/runtime.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>

namespace fusec {
namespace {

/// Only the main thread changes it.
struct sigaction pythons;
std::atomic<bool> pressed;

void onSignal(int signal) {
  pythons.sa_handler(signal);
  pressed = true;
}

} // namespace

CtrlC::CtrlC(Listen listen) : isWaiting(listen == Listen::IfLong) {
  if (listen == Listen::AtOnce)
    start();
  if (isWaiting || isListening)
    fusec_set_interrupt([](void *self) -> int { return static_cast<CtrlC *>(self)->wasPressed(); },
                        this);
}

CtrlC::~CtrlC() {
  fusec_set_interrupt(nullptr, nullptr);
  if (isListening)
    sigaction(SIGINT, &pythons, nullptr);
}

bool CtrlC::wasPressed() {
  if (isWaiting) {
    // It ticks every few milliseconds, and costs a few nanoseconds.
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    if (firstTick < 0)
      firstTick = now.tv_nsec;
    else if (now.tv_nsec != firstTick)
      start();
  }
  hasStopped = isListening && pressed;
  return hasStopped;
}

void CtrlC::start() {
  isWaiting = false;
  struct sigaction action{};
  if (gettid() != getpid() || sigaction(SIGINT, nullptr, &action) != 0 ||
      action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
      (action.sa_flags & SA_SIGINFO) != 0)
    return;
  // A child that was forked during a call still has ours.
  if (action.sa_handler != onSignal)
    pythons = action;
  pressed = false;
  action.sa_handler = onSignal;
  isListening = sigaction(SIGINT, &action, nullptr) == 0;
}

} // namespace fusec
