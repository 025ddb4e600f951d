// Batcher's bitonic networks, on items that stay in registers.
#pragma once

#include "compiler/backends/common/CodeBuilder.h"

namespace fusec {

/// Consecutive vectors of items. Their number and their lanes are powers of two.
using ItemVectors = llvm::SmallVector<Values, 8>;

/// Sorts each aligned group of so many items.
void sortGroups(CodeBuilder &builder, ItemVectors &block, unsigned group);
/// Sorts a block whose halves are sorted.
void mergeHalves(CodeBuilder &builder, ItemVectors &block);

} // namespace fusec
