#pragma once

#include "compiler/backends/cuda/Group.h"
#include "compiler/backends/cuda/Point.h"

namespace fusec::gpu {

/// Makes one store at one point, whose value may not have been computed yet.
using StoreAction = llvm::function_ref<void(Point &, const Store &, size_t step)>;

/// One member's part in a row: its sweeps, and what it holds between them.
class Row {
public:
  Row(const Arguments &arguments, ScheduleAttr schedule, const RowLayout &layout,
      const Group &group, mlir::Value number);

  Point &point() { return row; }
  /// The positions of the member, if it holds them in registers.
  llvm::MutableArrayRef<Point> heldPoints();

  struct Piece {
    mlir::Value begin;
    mlir::Value end;
  };
  /// Runs a stage, and defines its reductions over the row, or over a piece of it.
  void sweep(unsigned level, StoreAction store, std::optional<Piece> piece = std::nullopt);
  /// The stores that follow the stages.
  void finish(StoreAction store);

  /// What a reduction starts from.
  mlir::Value identity(NodeId id, unsigned lanes) const;

private:
  using Variables = llvm::SmallVector<ThreadBuilder::Variable>;
  struct Sweep {
    const Stage &stage;
    StoreAction store;
    llvm::SmallVector<NodeId> roots;
    /// The reductions so far, in chunks of growing length.
    llvm::SmallVector<Variables> levels;
    Variables carries;
  };

  Point at(mlir::Value step) const;
  void sweepChunks(Sweep &sweep, size_t level, Piece range);
  void visit(Sweep &sweep, llvm::MutableArrayRef<Point> points, mlir::Value firstStep);
  void scan(Sweep &sweep, Point &point) const;
  void accumulate(const Sweep &sweep, Point &point) const;
  mlir::Value heldAddress(size_t held, mlir::Value step) const;
  bool isFloatSum(NodeId id) const;

  const Arguments &arguments;
  ThreadBuilder &builder;
  const StagedKernel &kernel;
  ScheduleAttr schedule;
  const RowLayout &layout;
  const Group &group;
  Point row;
  std::vector<Point> inRegisters;
  llvm::DenseSet<NodeId> inShared;
};

} // namespace fusec::gpu
