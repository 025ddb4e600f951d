// An item is a key with its position in the row, in one i64 word or in two. No two items of a row
// are equal, so any sort of them is stable. Each word is a scalar, or a vector for many items.
#pragma once

#include "compiler/backends/common/CodeBuilder.h"

namespace fusec::items {

/// Of an i32 or i64 key, and an i64 position.
Values pack(CodeBuilder &builder, mlir::Value key, mlir::Value position);
mlir::Value keyOf(CodeBuilder &builder, const Values &item);
mlir::Value positionOf(CodeBuilder &builder, const Values &item);

/// `key` where `isInRow` holds or is null. Elsewhere it is the greatest, so that with a position
/// beyond the row it comes last.
mlir::Value keyOrLast(CodeBuilder &builder, mlir::Value isInRow, mlir::Value key);

mlir::Value precedes(CodeBuilder &builder, const Values &a, const Values &b);
/// Exchanges the two in the lanes where they are out of order.
void order(CodeBuilder &builder, Values &low, Values &high);

/// The first index in [begin, end) for which `isBefore` fails, or `end`. It must hold for none
/// after that.
mlir::Value bisect(CodeBuilder &builder, mlir::Value begin, mlir::Value end,
                   llvm::function_ref<mlir::Value(mlir::Value)> isBefore);

} // namespace fusec::items
