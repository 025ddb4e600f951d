// Saves a loop from copying all of a state that grows by one concat in each step.
//
//   Before:  fuse.loop "t" to n (%first) { ^bb0(%list): fuse.yield (fuse.concat 0 %list, %new) }
//   After:   fuse.concat 0 %first, (fuse.loop "t" to n { fuse.yield %new })
//
// If the steps also read the state, it gets room for all of them, and a scatter fills that in
// place.
#pragma once

#include "dialects/fuse/ControlOps.h"

namespace fusec {

/// May replace the loop. The old states stay, with sizes that are no longer valid, until
/// `eraseDeadControl` removes them.
void growStateInPlace(LoopOp loop);

} // namespace fusec
