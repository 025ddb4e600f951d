#pragma once

#include "compiler/backends/common/Reducer.h"
#include "compiler/backends/cpu/Scope.h"
#include "passes/schedule/cpu/Layout.h"

namespace fusec {

/// The part of a row in which `axis` lies in [begin, end).
struct Piece {
  unsigned axis;
  mlir::Value begin;
  mlir::Value end;
};

/// Emits stage `level` of one row, and defines the stage's reductions in `row`. `inScratch` has the
/// kept nodes that earlier stages have stored, and gains this one's. `scratch` is where their
/// offsets count from, if not from the start.
void emitSweep(const KernelArguments &arguments, CpuRowsAttr schedule, const RowLayout &layout,
               unsigned level, Scope &row, llvm::DenseSet<NodeId> &inScratch,
               mlir::Value scratch = {});

/// Emits stage `level` of a piece of a row, and gives the state of each of the stage's reducers.
llvm::SmallVector<Reducer::State> emitSweepOfPiece(const KernelArguments &arguments,
                                                   CpuRowsAttr schedule, const RowLayout &layout,
                                                   unsigned level, Scope &row, Piece piece);

} // namespace fusec
