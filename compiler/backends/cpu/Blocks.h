#pragma once

#include "compiler/backends/cpu/Sweep.h"

namespace fusec {

/// Moves tensors that are contiguous along another axis than the lanes between memory and scratch,
/// in square tiles that are transposed in registers.
class Blocks {
public:
  Blocks(const KernelArguments &arguments, CpuRowsAttr schedule, const RowLayout &layout)
      : builder(arguments.builder), kernel(arguments.kernel), schedule(schedule), layout(layout),
        sizes(arguments) {}

  /// For an elementwise task: copies its block of each transposed operand.
  void fill(const Scope &task, const Piece &lines, const Piece &columns) const;
  /// Defines those operands in a scope within the block.
  void read(Scope &at, const Piece &lines, const Piece &columns) const;

  /// For a vector of short rows: copies the operands, and gives their nodes.
  llvm::SmallVector<NodeId> transposeIn(const Scope &rows) const;
  /// Makes a store whose values a sweep has left in scratch.
  void transposeOut(const Scope &rows, const Store &store) const;

private:
  mlir::Value address(NodeId id, mlir::Value line, mlir::Value column) const;
  void forEachTile(const Scope &scope, const Piece &lines,
                   llvm::function_ref<void(Scope &)> body) const;
  /// Copies the `side` columns from `first` on, of which those past `last` repeat it.
  void copyTiles(const Scope &scope, llvm::ArrayRef<NodeId> loads, const Piece &lines,
                 mlir::Value first, mlir::Value last, mlir::Value into) const;
  unsigned side() const { return std::min(schedule.getLanes(), 8U); }

  CodeBuilder &builder;
  const StagedKernel &kernel;
  CpuRowsAttr schedule;
  const RowLayout &layout;
  Position sizes;
};

} // namespace fusec
