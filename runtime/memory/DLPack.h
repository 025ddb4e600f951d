// Tensors to and from DLPack, without a copy.
#pragma once

#include "runtime/memory/Tensor.h"

#include <dlpack/dlpack.h>

#include <memory>
#include <optional>

namespace fusec {

DLDataType toDLPack(DType type);
std::optional<DType> fromDLPack(DLDataType type);

struct CallDeleter {
  void operator()(DLManagedTensor *tensor) const { tensor->deleter(tensor); }
};
using ManagedTensor = std::unique_ptr<DLManagedTensor, CallDeleter>;

/// The result keeps the tensor's owner alive.
ManagedTensor toDLPack(Tensor tensor);

/// Points `view` at the elements of `source`, whose data may be null. Throws Error, with a cause
/// that reads on from the tensor's name, for what a Tensor cannot describe.
void borrowDLPack(const DLTensor &source, Tensor &view);

} // namespace fusec
