#pragma once

#include <cstddef>

namespace fusec::simulator {

/// A stack on which a function runs until it yields. It may be abandoned there, so nothing on that
/// stack may need a destructor, and no exception may leave the function.
///
/// `swapcontext` makes a system call each time, and a block's threads switch at every shuffle.
class Fiber {
public:
  /// Throws Error.
  Fiber();
  ~Fiber();
  Fiber(const Fiber &) = delete;
  Fiber &operator=(const Fiber &) = delete;

  /// The next `resume` calls `function(argument)`, which must end by yielding.
  void start(void (*function)(void *), void *argument);
  void resume();
  /// From within the fiber.
  void yield();

private:
  std::byte *mapping;
  std::byte *top;
  void *own = nullptr;
  void *caller = nullptr;
};

} // namespace fusec::simulator
