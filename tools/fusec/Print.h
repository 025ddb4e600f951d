#pragma once

#include "runtime/memory/Tensor.h"

#include <string>

namespace fusec {

/// Element `index` of a row-major tensor. A float gets the fewest digits that read back as it.
std::string formatElement(const Tensor &tensor, int64_t index);

} // namespace fusec
