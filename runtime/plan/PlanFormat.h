// A plan as bytes. docs/artifacts.md says how the format grows.
#pragma once

#include "runtime/plan/Plan.h"
#include "runtime/plan/Tagged.h"

#include <span>
#include <vector>

namespace fusec {

/// Here, since an artifact's weights have types too.
template <>
inline constexpr auto tagged::lastEnumerator<DType> = kLastDType;

/// Versioned and checksummed bytes.
std::vector<uint8_t> serialize(const Plan &plan);
/// Gives a valid plan. Throws Error on bytes that are cut or corrupt, or that need a later fusec.
Plan deserializePlan(std::span<const uint8_t> bytes);

/// Throws the Error with which every reader of a compiled model refuses it.
[[noreturn]] void failToLoad(std::string_view cause);

} // namespace fusec
