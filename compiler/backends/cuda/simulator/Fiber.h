#pragma once

#include <boost/context/fiber.hpp>

#include <cstddef>

namespace fusec::simulator {

/// A stack on which a function runs until it yields. It may be abandoned there, so nothing on that
/// stack may need a destructor, and no exception may leave the function.
class Fiber {
public:
  /// Throws Error.
  Fiber();
  ~Fiber();
  Fiber(const Fiber &) = delete;
  Fiber &operator=(const Fiber &) = delete;

  /// The next `resume` calls `function(argument)`.
  void start(void (*function)(void *), void *argument);
  void resume() { switchStacks(); }
  /// From within the fiber.
  void yield() { switchStacks(); }

private:
  void switchStacks();

  std::byte *mapping;
  size_t usedBytes;
  /// Whichever of the fiber and its caller is not running.
  boost::context::fiber other;
};

} // namespace fusec::simulator
