// Does a loop's matmuls on its inputs for all steps at once, where they need no carried value.
//
//   Before:  fuse.loop "t" to n { %x = fuse.view %xs (i, k) -> (t, i, k)
//                                 %p = fuse.contract "ik,kj->ij" %x, %w }
//   After:   %all = fuse.contract "tik,kj->tij" %xs, %w
//            fuse.loop "t" to n { %p = fuse.view %all (i, j) -> (t, i, j) }
//
// The weights are then read once for many rows, and not once for each step.
#pragma once

#include "dialects/fuse/ControlOps.h"

namespace fusec {

/// The invariants of the loop must have been hoisted. Leaves dead ops behind.
void batchSteps(LoopOp loop, const Ranges &ranges);

} // namespace fusec
