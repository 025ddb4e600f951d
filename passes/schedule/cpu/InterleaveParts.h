// Reorders the weights of a matmul whose result is split into parts that elementwise ops join
// again, as the gates of a recurrent cell are. Those ops can then be its epilogue.
//
//   Before:  %s = fuse.contract "mk,kn->mn" %h, %w             columns  a0 .. a31  b0 .. b31
//   After:   %v = fuse.view %w                                 columns  a0 .. a15  b0 .. b15  a16
//   ..
//            %t = fuse.contract "mk,kn->mn" %h, %v {fuse.column_parts = array<i64: 2, 32>}
//            %s = fuse.view %t
//
// The new order costs nothing, since the weights are about to be packed.
#pragma once

#include "dialects/fuse/Fuse.h"

namespace fusec {

/// Changes the op in place, if it is such a matmul. `axis` is that of the columns in its second
/// operand, and they are the last axis of its result.
void interleaveParts(ContractOp contract, int64_t axis);

} // namespace fusec
