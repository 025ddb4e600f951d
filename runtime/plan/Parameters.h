#pragma once

#include "runtime/memory/Tensor.h"

#include <map>
#include <string>

namespace fusec {

/// A model's weights, by name.
using Parameters = std::map<std::string, Tensor, std::less<>>;

} // namespace fusec
