#pragma once

#include "runtime/execution/Executable.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace fusec {

/// The entries of Plan::code as functions, each loaded when first needed and kept until the table
/// goes. Any number of threads may share one. No page is ever both writable and executable.
class CodeTable {
public:
  /// `stored` must outlive the table. `compile` supplies the entries that are empty there.
  CodeTable(std::span<const Code> stored, CodeSource compile);
  /// The same for a plan's code, which profilers then know by name.
  CodeTable(const Plan &plan, CodeSource compile);

  /// Compiles, in one batch, and loads those of `indices` that are missing. Takes no
  /// lock if none is.
  void load(std::vector<uint32_t> indices);

  /// Null until loaded.
  KernelFunction operator[](uint32_t index) const {
    return functions[index].load(std::memory_order_acquire);
  }

  /// Of an entry that is loaded.
  std::span<const std::byte> imageOf(uint32_t index) const { return images[index]; }

private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte *start) const;
  };

  void install(std::span<const uint32_t> indices, std::span<const Code> codes);

  std::span<const Code> stored;
  const Plan *plan = nullptr;
  CodeSource compile;
  std::vector<std::atomic<KernelFunction>> functions;
  std::vector<std::span<const std::byte>> images;
  std::mutex mutex;
  std::vector<std::unique_ptr<std::byte, Unmap>> mappings;
};

} // namespace fusec
