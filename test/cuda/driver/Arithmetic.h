#pragma once

#include "test/cuda/driver/Ptx.h"

#include <array>
#include <functional>

namespace standin {

/// The bits of the sources, and of the result.
using Sources = std::array<uint64_t, 4>;
using Formula = std::function<uint64_t(const Sources &)>;

/// To 64 bits, by the sign if the type has one.
uint64_t extend(uint64_t bits, Type type);

/// What the PTX manual says that an instruction computes. Throws std::runtime_error for one that is
/// unknown, or that the numeric contract rules out: it is approximate, flushes subnormals, or names
/// no rounding and so may be contracted.
Formula formulaOf(const Instruction &instruction);

} // namespace standin
