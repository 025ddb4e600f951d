#pragma once

#include "compiler/backends/cpu/Scope.h"
#include "passes/schedule/cpu/Layout.h"

namespace fusec {

/// The part of a row in which `axis` lies in [begin, end).
struct Piece {
  unsigned axis;
  mlir::Value begin;
  mlir::Value end;
};

/// Emits stage `level` of one row, or of a piece of it, and defines the stage's reductions in
/// `row`. `inScratch` has the kept nodes that earlier stages have stored, and gains this one's.
/// `scratch` is where their offsets count from, if not from the start.
void emitSweep(const KernelArguments &arguments, ScheduleAttr schedule, const RowLayout &layout,
               unsigned level, Scope &row, llvm::DenseSet<NodeId> &inScratch,
               std::optional<Piece> piece = {}, mlir::Value scratch = {});

} // namespace fusec
