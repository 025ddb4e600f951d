#pragma once

#include "mlir/IR/Builders.h"

namespace fusec {

/// A stable merge sort of a list of signed keys, in `passes` passes. Gives a tensor of indices with
/// two rows, of which row `passes % 2` has the positions of the keys in order.
mlir::Value emitMergeSort(mlir::ImplicitLocOpBuilder &builder, mlir::Value keys, unsigned passes);

} // namespace fusec
