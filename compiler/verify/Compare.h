// Judges computed tensors by the interpreter's bounds.
#pragma once

#include "compiler/interpreter/Bounded.h"
#include "compiler/verify/Verify.h"

#include <span>

namespace fusec::reference {

/// Adds the elements of `actual`, which is result number `result`, to `check`.
void compare(const Tensor &actual, const Bounded &expected, unsigned result, Check &check);

/// Whether some element is unknown, or has bounds too wide to tell much.
bool hasVagueBounds(const Bounded &tensor);

/// Replaces vague bounds by an estimate from `samples`: runs of the same graph in which every op
/// committed more error than compiled code usually does. Adds the count of them to `check`.
Bounded estimateBounds(const Bounded &tensor, std::span<const Bounded> samples, Check &check);

} // namespace fusec::reference
