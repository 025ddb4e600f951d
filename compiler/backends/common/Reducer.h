// The arithmetic of reductions, which is the same on every target. An emitter decides only who
// takes which terms, and in what order their states merge.
#pragma once

#include "compiler/backends/common/CodeBuilder.h"
#include "passes/stages/ReductionState.h"

#include <memory>

namespace fusec {

/// Emits the code for one ReductionState. Each lane has a state of its own.
class Reducer {
public:
  /// A value for each field.
  using State = Values;

  Reducer(CodeBuilder &builder, const StagedKernel &kernel, ReductionState shape);
  virtual ~Reducer() = default;

  /// The state of no terms.
  State init(unsigned lanes) const;
  /// The same, for lanes that are always updated together. A field on which they then agree stays
  /// a scalar, until the state is merged.
  virtual State initInLockstep(unsigned lanes) const { return init(lanes); }
  /// Takes in one point. `terms` has the value of each of `termNodes()`.
  virtual State update(const State &state, const Values &terms) const = 0;
  /// The same, in the lanes of `mask` alone.
  virtual State updateLanes(const State &state, const Values &terms, mlir::Value mask) const;
  /// The state of the terms of both. Swapping them may change the last bits.
  virtual State merge(const State &a, const State &b) const = 0;
  /// Merges the halves of the lanes until `lanes` are left.
  State mergeLanes(State state, unsigned lanes) const;
  State select(mlir::Value condition, const State &a, const State &b) const;

  /// Defines the results in `row`, a CPU's Scope or a GPU's Point, from the state of all its terms.
  template <typename Row>
  void finish(const State &state, Row &row) const {
    Values values = resultsOf(state, [&] { return row.vectorOf(node.join->origin); });
    for (auto [id, value] : llvm::zip_equal(shape.results, values))
      row.define(id, value);
  }

  /// Whether each update rounds, so that a long row must be taken in chunks.
  bool needsChunks() const;
  llvm::ArrayRef<NodeId> termNodes() const { return node.operands; }
  llvm::ArrayRef<mlir::Type> fields() const { return shape.fields; }
  /// What a layout knows the state by.
  NodeId firstResult() const { return shape.results.front(); }

protected:
  using Origin = llvm::function_ref<mlir::Value()>;
  /// A scalar for each field.
  virtual llvm::SmallVector<mlir::TypedAttr> identity() const = 0;
  virtual Values resultsOf(const State &state, Origin origin) const = 0;

  CodeBuilder &builder;
  const StagedKernel &kernel;
  ReductionState shape;
  /// That of the first result.
  const Node &node;
};

using Reducers = llvm::SmallVector<std::unique_ptr<Reducer>>;

/// In an order in which they can be finished.
Reducers reducersOf(CodeBuilder &builder, const StagedKernel &kernel, const Stage &stage);

/// What a reduction or a scan starts from.
mlir::TypedAttr startOf(const Node &node);

} // namespace fusec
