// What a sweep carries for its reductions. Layouts reserve memory by this, and a Reducer has the
// arithmetic.
#pragma once

#include "passes/stages/Stages.h"

namespace fusec {

struct ReductionState {
  /// The reductions that follow from it. Only sums of squares share a state.
  llvm::SmallVector<NodeId, 2> results;
  /// The type of each of its fields.
  llvm::SmallVector<mlir::Type, 8> fields;
};

/// The fields of Join::Kind::Moments. A sum of squares for each result comes last.
struct MomentsField {
  enum : uint8_t { Count, Anchor, Offset, Least, Greatest, FirstSquares };
};

/// In an order in which they can be finished.
llvm::SmallVector<ReductionState, 2> statesOf(const StagedKernel &kernel, const Stage &stage);

} // namespace fusec
