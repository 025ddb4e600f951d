#pragma once

#include "runtime/artifact/Directory.h"

namespace fusec {

/// Reads the directory of an artifact of format version 1. It fills `plan`, which is valid, and not
/// `storedPlan`. Throws Error on malformed bytes.
Directory readVersion1(std::span<const uint8_t> bytes);

} // namespace fusec
