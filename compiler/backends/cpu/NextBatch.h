// Fetches the operands of a matmul's next batch while this one is multiplied.
//
// A head of attention is a short piece of each row of a wide tensor. No hardware prefetcher follows
// that, and a head is so little work that waiting for it would take a third of the time.
#pragma once

#include "compiler/backends/cpu/TilePacker.h"

namespace fusec {

/// Prefetches the share of the rows from `ms.begin` to `ms.end`, so that the tiles of one panel
/// together fetch all. Emits nothing for an operand whose lines are long, or follow each other.
void prefetchNextBatch(const KernelArguments &arguments, const Scope &batch, Span ms);

} // namespace fusec
