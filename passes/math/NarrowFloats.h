// Conversions of f16 and bf16, which expanded code holds as the i16 with the same bits.
#pragma once

#include "passes/math/Lanes.h"

namespace fusec::numerics {

inline bool isNarrowFloat(mlir::Type element) { return element.isF16() || element.isBF16(); }

/// The f32 with the value that `bits` have in `format`.
Lanes widen(Lanes bits, mlir::Type format);
/// The bits of the number in `format` nearest to an f32 or f64, ties to even.
Lanes narrow(Lanes x, mlir::Type format);
/// The same for bf16, in the upper half of an i32. With `hasShortPayload`, a NaN is a bf16 already.
Lanes roundAsBf16(Lanes x, bool hasShortPayload);
/// An f32 or f64 that `narrow` rounds as it would the integer itself.
Lanes integerForNarrowing(Lanes integer, bool isSigned);

} // namespace fusec::numerics
