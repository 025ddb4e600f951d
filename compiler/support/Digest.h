#pragma once

#include "llvm/ADT/StringRef.h"

#include <array>
#include <cstdint>
#include <initializer_list>

namespace fusec {

using Digest = std::array<uint8_t, 16>;

/// A cryptographic hash of the parts, and of where each ends.
Digest digestOf(std::initializer_list<llvm::StringRef> parts);

/// The linker's hash of the library or program that holds the compiler. Empty if it has none.
llvm::StringRef buildId();
/// The same for the library that holds this address.
llvm::StringRef buildIdOf(const void *address);

} // namespace fusec
