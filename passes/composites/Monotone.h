#pragma once

#include "dialects/fuse/Fuse.h"

namespace fusec::composites {

/// Where only the greatest or least values of a rising activation are used, it is applied to the
/// extremes of its operand. The result is one of the same values, and as accurate.
///
///   Before:  %p = fuse.composite "sigmoid"(%x)
///            %y = fuse.reduce max %p [1]
///   After:   %m = fuse.reduce max %x [1]
///            %y = fuse.composite "sigmoid"(%m)
void takeExtremesFirst(mlir::func::FuncOp function);

} // namespace fusec::composites
