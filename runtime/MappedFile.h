// Tensors that lie in a mapped file, whose pages need not stay resident.
#pragma once

#include "runtime/Tensor.h"

namespace fusec {

/// A Tensor::owner that holds `mapping`, which must be a read-only mapping of a file.
std::shared_ptr<void> ownerOfMappedFile(std::shared_ptr<void> mapping);

/// Drops the pages of a row-major tensor that has such an owner. Reading it brings them back. Any
/// other tensor is left alone.
void releaseMappedPages(const Tensor &tensor);

} // namespace fusec
