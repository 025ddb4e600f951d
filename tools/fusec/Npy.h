// NumPy's .npy format.
#pragma once

#include "runtime/memory/Tensor.h"

#include <string>
#include <string_view>

namespace fusec {

/// A row-major copy in this machine's byte order. Throws Error, naming `file`.
Tensor parseNpy(std::string_view bytes, std::string_view file);

/// What comes before the elements of a row-major tensor.
std::string npyHeader(const Tensor &tensor);

/// What `astype` takes for this type: "numpy.float32".
std::string_view numpyName(DType type);

} // namespace fusec
