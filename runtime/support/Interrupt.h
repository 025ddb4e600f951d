// Lets a host end a long compile or run, at points where that leaves nothing half built.
#pragma once

#include <exception>

namespace fusec {

/// No Error, since nothing is wrong and nothing should try another way.
struct Interrupted : std::exception {
  const char *what() const noexcept override { return "interrupted"; }
};

/// For the calling thread alone. Null removes it.
void setInterruptCheck(int (*check)(void *context), void *context);

bool hasInterruptCheck();
/// Whether this thread's check asks to stop.
bool isInterrupted();
/// Throws Interrupted if this thread's check asks for it.
void stopIfInterrupted();

} // namespace fusec
