// Tensors that lie in a mapped file, whose pages need not stay resident.
#pragma once

#include "runtime/Tensor.h"

namespace fusec {

/// Smaller files are read, so that their programs neither depend on them nor have to watch them.
constexpr size_t leastMappedBytes = size_t(4) << 20;

/// A Tensor::owner that holds `mapping`, which must keep `bytes` mapped, read-only, from `path`.
std::shared_ptr<void> ownerOfMappedFile(std::shared_ptr<void> mapping, std::string_view bytes,
                                        const std::string &path);

/// If the tensor has such an owner, drops the pages of the whole file, since a fault maps up to
/// 2 MB around it. Reading brings them back. Any other tensor is left alone.
void releaseMappedPages(const Tensor &tensor);

/// A file that is rewritten in place, as `cp` and most exporters do, changes under its mapping.
/// Reading it would give other weights, or a signal.
class MappedFileWatch {
public:
  /// Ignores a tensor that is in no mapped file.
  void add(const Tensor &tensor);
  /// Throws Error. A file that was deleted, or replaced by a rename, counts as unchanged.
  void requireUnchanged() const;

private:
  std::vector<std::shared_ptr<void>> owners;
};

} // namespace fusec
