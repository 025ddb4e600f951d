#pragma once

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

} // namespace fusec
