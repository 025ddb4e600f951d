// Reads a table's rows before they are dequantised or widened, so that it stays as small as it is
// stored.
//
//   Before:  %f = arith.sitofp %levels
//            %t = arith.mulf %f, %scales
//            %y = fuse.gather %t[%i, %j]
//   After:   %l = fuse.gather %levels[%i, %j]
//            %s = fuse.gather %scales[%i, %j]
//            %f = arith.sitofp %l
//            %y = arith.mulf %f, %s
//
// Fusion would not do this for weights: it counts the work on them as free, since that runs once.
#pragma once

#include "dialects/fuse/GraphBuilder.h"

namespace fusec {

/// What replaces `gather`, or null if its source is no such table.
mlir::Value gatherBeforeWidening(GraphBuilder &builder, GatherOp gather);

} // namespace fusec
