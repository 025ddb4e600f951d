#pragma once

#include "compiler/backends/cuda/ThreadBuilder.h"
#include "passes/schedule/cuda/Layout.h"

#include "llvm/ADT/StringMap.h"

namespace fusec::gpu {

/// What a kernel's function is given.
struct Arguments {
  Arguments(ThreadBuilder &builder, const StagedKernel &kernel);
  /// For another kernel in the same function.
  Arguments(const Arguments &other, const StagedKernel &kernel);

  /// An expression without variables, as an index.
  mlir::Value size(const Expr &expr) const;
  Values sizes(llvm::ArrayRef<Expr> exprs) const;
  /// An address in the memory that the phases share.
  mlir::Value inPartials(const Expr &byteOffset) const;

  /// `variable` gives each variable that the expression uses.
  mlir::Value emit(const Expr &expr, mlir::Type type,
                   llvm::function_ref<mlir::Value(unsigned)> variable) const;

  ThreadBuilder &builder;
  const StagedKernel &kernel;
  Values buffers;
  mlir::Value partials;
  mlir::Value faults;
  llvm::StringMap<mlir::Value> symbols;
};

/// A point of the domain, or a vector of them, and the nodes that a thread has computed there.
///
/// A thread with nothing to do must still reach the barriers. So it goes on at a point that is not
/// active, where it touches no memory. A fault likewise switches off only what depends on it.
class Point {
public:
  explicit Point(const Arguments &arguments);

  /// With `lanes`, the axis takes that many positions from a multiple of that on.
  void bind(unsigned axis, mlir::Value position, unsigned lanes = 1);
  /// The same, but active only within the axis.
  void bindWithin(unsigned axis, mlir::Value position, unsigned lanes = 1);
  /// Binds the axes of a step, and is active only if there is such a step.
  void bindStep(const Steps &steps, mlir::Value number, Lanes vector);
  void restrictTo(mlir::Value condition);
  /// Null for always.
  mlir::Value isActive() const { return active; }
  unsigned laneCount() const { return lanes.count; }

  /// Computes as much of `roots` as the axes bound so far allow.
  void compute(llvm::ArrayRef<NodeId> roots);
  /// Only the loads among those that wait for nothing, so that many are in flight at once.
  void startLoads(llvm::ArrayRef<NodeId> roots);
  /// Computes a node, and gives it in every lane.
  mlir::Value vectorOf(NodeId id);
  /// Null until computed or defined.
  mlir::Value operator[](NodeId id) const { return values[id]; }
  void define(NodeId id, mlir::Value value) { values[id] = value; }
  /// Takes over what the row has computed since this point was copied from it.
  void catchUp(const Point &row);

  mlir::Value emit(const Expr &expr, unsigned lane = 0) const;
  /// With a combiner, the value joins what is there.
  void store(const Store &store, mlir::Value value) const;

private:
  /// The nodes that `roots` need and that are missing, operands first.
  llvm::SmallVector<NodeId> missing(llvm::ArrayRef<NodeId> roots) const;
  bool isReady(const Node &node) const;
  unsigned lanesOf(const Node &node) const;
  mlir::Value eachLane(unsigned count, llvm::function_ref<mlir::Value(unsigned)> body) const;
  mlir::Value variableIn(unsigned variable, unsigned lane) const;
  /// Where the point is active, no margin is negative, and each index that is used is in range.
  mlir::Value mayAccess(const Expr &offset, llvm::ArrayRef<Expr> predicate, unsigned lane) const;
  mlir::Value holds(const Expr &margin, unsigned lane) const;
  bool isUniform(const Node &choice) const;
  /// Only the part of a concat that is chosen is computed.
  bool branches(const Node &node) const;

  mlir::Value emitNode(NodeId id);
  mlir::Value emitLoad(const Node &node) const;
  mlir::Value emitChoice(const Node &node) const;
  mlir::Value emitCompute(NodeId id, const Node &node) const;
  mlir::Value emitCheckedIndex(NodeId id, const Node &node);
  void reportFault(NodeId id, mlir::Value bad, mlir::Value detail) const;

  const Arguments *arguments;
  ThreadBuilder *builder;
  const StagedKernel *kernel;
  Lanes lanes;
  AxisSet bound = 0;
  mlir::Value active;
  Values variables;
  /// For each checked index, whether it is in range. Where it is not, the variable is 0.
  Values inRange;
  Values values;
};

} // namespace fusec::gpu
