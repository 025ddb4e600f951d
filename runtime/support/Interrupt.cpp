#include "runtime/support/Interrupt.h"

namespace fusec {
namespace {

struct Check {
  int (*function)(void *context) = nullptr;
  void *context = nullptr;
};

constinit thread_local Check ownCheck;

} // namespace

void setInterruptCheck(int (*check)(void *context), void *context) { ownCheck = {check, context}; }

bool hasInterruptCheck() { return ownCheck.function != nullptr; }

bool isInterrupted() { return hasInterruptCheck() && ownCheck.function(ownCheck.context) != 0; }

void stopIfInterrupted() {
  if (isInterrupted())
    throw Interrupted();
}

} // namespace fusec
