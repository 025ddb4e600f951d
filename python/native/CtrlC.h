#pragma once

#include <chrono>
#include <cstdint>

namespace fusec {

/// While one exists on the main thread, SIGINT ends that thread's call with FUSEC_STOPPED.
/// Python still gets the signal.
///
/// It listens to the signal itself, since asking Python takes the GIL. Another thread may hold that
/// while its `fork` waits for our compile.
class CtrlC {
public:
  enum class Listen : uint8_t {
    Never,
    /// Listening takes system calls, which a short call cannot afford.
    IfLong,
    AtOnce
  };

  explicit CtrlC(Listen listen);
  ~CtrlC();
  CtrlC(const CtrlC &) = delete;
  CtrlC &operator=(const CtrlC &) = delete;

  bool hasStoppedTheCall() const { return hasStopped; }

private:
  bool wasPressed();
  void start();

  bool isWaiting;
  bool isListening = false;
  bool hasStopped = false;
  /// The coarse clock's reading at the first check.
  long firstTick = -1;
};

/// What a program's calls have shown. IfLong misses a press before its second check, so it is only
/// for calls that are likely to be over by then.
class CallLengths {
public:
  /// Runs `call` with the way to listen. Both need the GIL.
  template <typename Call>
  void listenTo(uint64_t elements, Call call) {
    if (elements < leastUnproven)
      return call(CtrlC::Listen::IfLong);
    auto start = std::chrono::steady_clock::now();
    call(CtrlC::Listen::AtOnce);
    if (std::chrono::steady_clock::now() - start < std::chrono::milliseconds(1))
      leastUnproven = elements + 1;
  }

private:
  /// Inputs with fewer elements have made a short call.
  uint64_t leastUnproven = 0;
};

} // namespace fusec
