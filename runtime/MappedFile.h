// Tensors that lie in a mapped file, whose pages need not stay resident.
#pragma once

#include "runtime/Tensor.h"

namespace fusec {

/// A Tensor::owner that holds `mapping`, which must keep `bytes` mapped, read-only, from a file.
std::shared_ptr<void> ownerOfMappedFile(std::shared_ptr<void> mapping, std::string_view bytes);

/// If the tensor has such an owner, drops the pages of the whole file, since a fault maps up to
/// 2 MB around it. Reading brings them back. Any other tensor is left alone.
void releaseMappedPages(const Tensor &tensor);

} // namespace fusec
