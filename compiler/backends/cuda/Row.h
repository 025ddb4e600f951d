#pragma once

#include "compiler/backends/cuda/Group.h"
#include "compiler/backends/cuda/Point.h"

namespace fusec::gpu {

/// Makes one store at one point, whose value may not have been computed yet.
using StoreAction = llvm::function_ref<void(Point &, const Store &, size_t step)>;

/// One member's part in a row: its sweeps, and what it holds between them.
class Row {
public:
  Row(const Arguments &arguments, CudaRowsAttr schedule, const RowLayout &layout,
      const Group &group, mlir::Value number);

  Point &point() { return row; }
  /// The positions of the member, if it holds them in registers.
  llvm::MutableArrayRef<Point> heldPoints();

  struct Piece {
    mlir::Value begin;
    mlir::Value end;
  };
  /// Runs a stage, and defines its reductions.
  void sweep(unsigned level, StoreAction store);
  /// Runs a stage over a piece of the row, and gives the state of each of its reducers.
  llvm::SmallVector<Reducer::State> sweepPiece(unsigned level, StoreAction store, Piece piece);
  /// The stores that follow the stages.
  void finish(StoreAction store);

private:
  using Variables = llvm::SmallVector<ThreadBuilder::Variable>;
  struct Sweep {
    const Stage &stage;
    StoreAction store;
    Reducers reducers;
    llvm::SmallVector<NodeId> roots;
    /// The state of each reducer so far, in chunks of growing length.
    llvm::SmallVector<llvm::SmallVector<Variables, 2>, 3> levels;
    Variables carries;
  };

  using StateAction = llvm::function_ref<void(const Reducer &, const Reducer::State &)>;
  void run(unsigned level, StoreAction store, std::optional<Piece> piece, StateAction take);
  Point at(mlir::Value step) const;
  void sweepChunks(Sweep &sweep, size_t level, Piece range);
  void visit(Sweep &sweep, llvm::MutableArrayRef<Point> points, mlir::Value firstStep);
  void scan(Sweep &sweep, Point &point) const;
  void accumulate(const Sweep &sweep, Point &point) const;
  mlir::Value heldAddress(size_t held, mlir::Value step) const;
  /// What the chunks of a level start from.
  Reducer::State init(const Reducer &reducer, size_t level) const;
  Reducer::State get(const Variables &variables) const;
  void set(const Variables &variables, const Reducer::State &state) const;

  const Arguments &arguments;
  ThreadBuilder &builder;
  const StagedKernel &kernel;
  CudaRowsAttr schedule;
  const RowLayout &layout;
  const Group &group;
  Point row;
  std::vector<Point> inRegisters;
  llvm::DenseSet<NodeId> inShared;
};

} // namespace fusec::gpu
