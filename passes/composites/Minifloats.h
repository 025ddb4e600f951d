// Floats of 8 bits or fewer. The IR has no such types, so their bits lie in an i8.
#pragma once

#include "passes/composites/Expansion.h"

namespace fusec::composites {

/// The composite "decode_float".
Values decodeFloat(Expansion &b);
/// The composite "encode_float".
Values encodeFloat(Expansion &b);

} // namespace fusec::composites
