#pragma once

#include "runtime/memory/Tensor.h"

#include <random>

namespace fusec {

/// Random values that are likely to take the same paths through a kernel as those of a row-major
/// tensor, and tell nothing of any one of them. Floats have about the same shares of each sign and
/// exponent, of zeros, NaN and infinities. Integers have the same range, with 0 only if it had one.
Tensor makeSimilarData(const Tensor &tensor, std::mt19937_64 &engine);

} // namespace fusec
