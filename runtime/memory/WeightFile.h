// A large file of weights, in private memory. A mapping would change with the file, and raise a
// signal if that were cut.
//
// So that weights are not resident twice, those that have been packed are evicted. Whoever reads a
// weight therefore pins it first, which reads it again if need be and checks that it is the same.
#pragma once

#include "runtime/memory/Tensor.h"

#include <system_error>
#include <variant>

namespace fusec {

/// Smaller files are not worth evicting.
constexpr size_t leastWeightFileBytes = size_t(4) << 20;

struct WeightFile {
  std::span<const uint8_t> bytes;
  /// For each tensor that lies in it.
  std::shared_ptr<void> owner;
};

/// For a regular file. Throws Error if it changes meanwhile.
std::variant<WeightFile, std::error_code> readWeightFile(const std::string &path);

/// The same tensor, resident for as long as a copy of it lives. One that is in no such file is left
/// alone. Throws Error if it was evicted and the file has changed since.
Tensor pinned(const Tensor &weight);

/// Frees the tensor's memory, as far as nothing has pinned it. From then on that part is resident
/// only while it is pinned.
void evict(const Tensor &weight);

} // namespace fusec
