#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace fusec {

/// While one exists, floating-point exceptions do not trap on this thread. Kernels also compute
/// lanes and branches that they then drop, so they raise some that the data does not.
class NoFloatTraps {
#ifdef __x86_64__
public:
  NoFloatTraps() {
    if (hadTraps())
      _mm_setcsr(callers | _MM_MASK_MASK);
  }
  ~NoFloatTraps() {
    if (hadTraps())
      _mm_setcsr(callers);
  }
  NoFloatTraps(const NoFloatTraps &) = delete;
  NoFloatTraps &operator=(const NoFloatTraps &) = delete;

private:
  bool hadTraps() const { return (callers & _MM_MASK_MASK) != _MM_MASK_MASK; }

  unsigned callers = _mm_getcsr();
#endif
};

} // namespace fusec
