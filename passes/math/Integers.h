// The integer ops that `arith` leaves undefined for some operands, defined for all.
#pragma once

#include "passes/math/Lanes.h"

namespace fusec::numerics {

/// The smallest integer over -1 wraps. A zero divisor gives some value and does not trap.
Lanes divideSigned(Lanes a, Lanes b);
Lanes divideUnsigned(Lanes a, Lanes b);
Lanes remainderSigned(Lanes a, Lanes b);
Lanes remainderUnsigned(Lanes a, Lanes b);
Lanes floorDivideSigned(Lanes a, Lanes b);
Lanes ceilDivideSigned(Lanes a, Lanes b);
Lanes ceilDivideUnsigned(Lanes a, Lanes b);

/// The count is unsigned. From the width on, every bit is shifted out.
Lanes guardedShiftLeft(Lanes a, Lanes count);
Lanes guardedShiftRight(Lanes a, Lanes count);
Lanes guardedShiftRightSigned(Lanes a, Lanes count);

/// Wraps. A negative exponent gives the power truncated toward zero, and 0 for a zero base.
Lanes integerPower(Lanes base, Lanes exponent);

/// Truncates f32 or f64 toward zero and saturates. NaN gives 0.
Lanes saturateToSigned(Lanes x, mlir::Type to);
Lanes saturateToUnsigned(Lanes x, mlir::Type to);

} // namespace fusec::numerics
