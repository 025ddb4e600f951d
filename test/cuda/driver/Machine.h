#pragma once

#include "test/cuda/driver/Arithmetic.h"

#include <span>

namespace standin {

/// An entry that can run.
class Kernel {
public:
  /// Throws std::runtime_error on an instruction that it does not know.
  explicit Kernel(Entry entry);

  struct Launch {
    unsigned blocks;
    size_t sharedBytes;
    std::vector<uint64_t> parameters;
    /// Whether some bytes of global memory may be touched.
    std::function<bool(uint64_t address, size_t bytes)> isMapped;
  };
  /// Interprets it, thread by thread. Throws std::runtime_error where a GPU would fault.
  void run(const Launch &launch) const;

  const Entry entry;

private:
  enum class Action : uint8_t { Compute, Move, Load, Store, Branch, Shuffle, Barrier, Return };
  enum class Space : uint8_t { Parameter, Shared, Global };
  struct Step {
    Action action;
    Space space;
    Formula formula;
  };
  class Block;

  std::vector<Step> steps;
};

} // namespace standin
