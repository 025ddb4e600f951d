#pragma once

#include "runtime/memory/Tensor.h"

#include <variant>

namespace fusec {

struct Converted {
  Tensor tensor;
  bool isRounded = false;
};

/// A row-major tensor with another element type, or else the index of the first element that this
/// type cannot hold. A float may round to a narrower one, short of overflowing. Nothing else may
/// change.
std::variant<Converted, int64_t> convert(const Tensor &from, DType to);

} // namespace fusec
