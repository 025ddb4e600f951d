#pragma once

#include "compiler/backends/cpu/Position.h"

namespace fusec {

/// A position in the loop nest, and the nodes already computed there. Each loop body gets a copy,
/// so what it computes is forgotten when the loop ends.
class Scope {
public:
  explicit Scope(const KernelArguments &arguments);

  void bind(unsigned axis, mlir::Value position) { here.bind(axis, position); }
  Scope at(unsigned axis, mlir::Value position) const;
  /// See Position::bindLanes.
  Scope across(unsigned axis, mlir::Value start, unsigned count, mlir::Value remaining = {}) const;
  /// At one point of the axis that the lanes take, with nothing computed.
  Scope atLane(unsigned axis, mlir::Value position) const;
  const Position &position() const { return here; }

  /// Computes as much of `roots` as the axes bound so far allow. Called before a loop, this moves
  /// out of it whatever does not change in it.
  void compute(llvm::ArrayRef<NodeId> roots);
  /// Null until computed or defined.
  mlir::Value operator[](NodeId id) const { return values[id]; }
  /// Computes a node, and gives it in every lane.
  mlir::Value vectorOf(NodeId id);
  void define(NodeId id, mlir::Value value) { values[id] = value; }
  /// Computes all the values before it stores one.
  void store(llvm::ArrayRef<Store> stores, bool stream);

  /// Two loops over [begin, end) of `axis`: whole steps of `lanes * unroll`, then single vectors,
  /// masked if need be. `begin` is a multiple of the step, and so is `end` unless it is the axis's
  /// extent.
  struct VectorLoops {
    unsigned axis;
    unsigned lanes;
    unsigned unroll;
    mlir::Value begin;
    mlir::Value end;
  };
  using Body = llvm::function_ref<Values(Scope &, Values carried)>;
  using Loop = llvm::function_ref<Values(const Values &carried, Body)>;
  /// `emitLoop` gets the lane count of each loop and a function that emits it around a body.
  void forEachLoop(const VectorLoops &loops,
                   llvm::function_ref<void(unsigned lanes, Loop)> emitLoop) const;
  void forEachVector(const VectorLoops &loops, llvm::function_ref<void(Scope &)> body) const;

private:
  /// Only the parts of a concat that some lane chooses are computed.
  bool canBranch(const Node &node) const;
  mlir::Value emitBranch(const Node &choice);
  mlir::Value emit(NodeId id);
  mlir::Value emitCompute(NodeId id, const Node &node);
  mlir::Value emitCheckedIndex(NodeId id, const Node &node);
  /// Ends the kernel if `bad` holds in a lane that counts.
  void reportFault(NodeId id, mlir::Value bad, mlir::Value detail);

  CodeBuilder &builder;
  const StagedKernel &kernel;
  const Target &target;
  Position here;
  Values values;
};

} // namespace fusec
