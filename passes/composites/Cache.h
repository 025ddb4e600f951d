#pragma once

#include "passes/composites/Expansion.h"

namespace fusec::composites {

/// The composite "append": a decoder's cache, with each sequence's new rows after its old ones.
Values appendToCache(Expansion &b);

} // namespace fusec::composites
