// The only control flow in expanded code, for work that is rare or has no fixed length. All lanes
// go the same way, so a formula must leave alone the lanes that did not ask.
#pragma once

#include "passes/math/Lanes.h"

namespace fusec::numerics {

using State = llvm::SmallVector<Lanes, 3>;

/// Replaces `state` with `step(state)` for as long as `needed(state)` holds in any lane. Splits the
/// block at the emitter's insertion point, and leaves that at the start of the second half.
State repeatWhileAnyLane(const State &state, llvm::function_ref<Lanes(const State &)> needed,
                         llvm::function_ref<State(const State &)> step);

/// `rare()` in the lanes where `needed` holds and `common` in the rest. Splits the block likewise,
/// and runs the code of `rare` only if some lane needs it.
State selectRarely(Lanes needed, llvm::function_ref<State()> rare, const State &common);

} // namespace fusec::numerics
