// The two operands of a matmul over packed levels, in the form that its tiles multiply.
#pragma once

#include "compiler/backends/cpu/Scope.h"
#include "passes/schedule/cpu/PackedSchedule.h"

namespace fusec {

/// Copies the first operand into the tiles that PackedLayout describes, and reads them.
class RowTiles {
public:
  RowTiles(const KernelArguments &arguments, const PackedMatmul &packed, const PackedLayout &layout)
      : builder(arguments.builder), kernel(arguments.kernel), packed(packed), layout(layout) {}

  /// Evaluates the prologue for the rows from `m` on. Those past the end repeat the last.
  void fill(const Scope &batch, mlir::Value m, mlir::Value tile) const;

  /// The record of the step that starts at depth `k`.
  mlir::Value record(mlir::Value tile, mlir::Value k) const;
  /// A float or four bytes, `place` depths into the step.
  mlir::Value word(mlir::Value record, int64_t row, mlir::Value place) const;
  /// The sum is what the zero point of the weights takes from a block's products: all of it in i32
  /// if that is constant, and else for a zero point of 1, in f32.
  mlir::Value field(mlir::Value record, PackedLayout::RowField field, int64_t row) const;

private:
  mlir::Value fillStep(const Scope &row, mlir::Value k, mlir::Value filler, mlir::Value into) const;
  void fillBlock(const Scope &row, mlir::Value inTile, mlir::Value k, mlir::Value tile) const;
  mlir::Value fieldAddress(mlir::Value record, PackedLayout::RowField field, mlir::Value row) const;
  mlir::Type typeOf(PackedLayout::RowField field) const;
  NodeId elements() const;

  CodeBuilder &builder;
  const StagedKernel &kernel;
  const PackedMatmul &packed;
  const PackedLayout &layout;
};

/// Reads the weights of a panel. A *line* is what one multiplication takes from all its columns:
/// the floats of one depth, or the bytes of four.
class LevelReader {
public:
  LevelReader(const KernelArguments &arguments, const PackedMatmul &packed);

  int64_t lineDepth() const { return packed.integers ? kDotDepth : 1; }
  /// What the words of one depth take.
  int64_t bytesPerDepth() const { return packed.layout.width * packed.layout.bits / 8; }

  /// Where the words of the panel at column `n` start.
  mlir::Value panel(const Scope &batch, mlir::Value n) const;
  /// `k` is the first depth of a word.
  mlir::Value address(mlir::Value panel, mlir::Value k) const;
  mlir::Value load(mlir::Value address) const;
  /// The line that starts `place` depths into `words`. Floats are the node `wanted`, for which
  /// `block` has the tables.
  mlir::Value line(const Scope &block, mlir::Value words, int64_t place, NodeId wanted) const;
  /// The line of depth `k` in a panel that is unpacked.
  mlir::Value lineAddress(mlir::Value lines, mlir::Value k) const;
  mlir::Value loadLine(mlir::Value lines, mlir::Value k) const;
  /// Fetches the tables that lie `distance` depths further on.
  void prefetchTables(const Scope &block, int64_t distance) const;

private:
  mlir::Value number(int64_t value) const;
  mlir::Value lookUp(mlir::Value levels) const;

  const KernelArguments &arguments;
  CodeBuilder &builder;
  const PackedMatmul &packed;
  /// The node `looked` for each level, if the target can permute so many floats.
  mlir::Value lookupTable;
};

} // namespace fusec
