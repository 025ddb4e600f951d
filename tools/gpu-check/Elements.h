#pragma once

#include "runtime/memory/Tensor.h"

#include <random>

namespace fusec {

/// Evenly from `low` to `high`. The tensor is dense.
void fillRandomly(Tensor &tensor, double low, double high, std::mt19937_64 &random);

/// How many elements of two dense tensors with one layout differ by more than rounding explains.
int64_t countDifferences(const Tensor &actual, const Tensor &expected);

} // namespace fusec
