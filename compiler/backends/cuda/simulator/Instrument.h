#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace llvm {
class Module;
} // namespace llvm

namespace fusec::simulator {

/// What a simulated kernel has in place of a GPU's registers and instructions. A `site` numbers the
/// instruction that calls.
struct Thread {
  enum AccessFlag : uint32_t { Writes = 1, Shared = 2 };
  enum class Shuffle : uint32_t { Xor, Up, Index };

  uint32_t threadId;
  uint32_t blockId;
  std::byte *sharedMemory;
  const uint64_t *parameters;
  /// Comes before each load and store.
  void (*access)(Thread *, uint32_t site, uintptr_t address, uint32_t bytes, uint32_t alignment,
                 uint32_t flags);
  void (*barrier)(Thread *, uint32_t site);
  /// Among all the lanes of the warp.
  uint32_t (*shuffle)(Thread *, uint32_t site, Shuffle kind, uint32_t value, uint32_t operand);
};

using Kernel = void (*)(Thread *);

/// Turns the kernel `entry` of a module for NVPTX into a Kernel of that name for the host. Throws
/// Error.
void instrument(llvm::Module &module, std::string_view entry);

} // namespace fusec::simulator
