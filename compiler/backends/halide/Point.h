#pragma once

#include "compiler/backends/halide/Arithmetic.h"
#include "passes/stages/Stages.h"

namespace fusec::halide {

/// The nodes of a kernel at one point of its domain, as terms.
class Point {
public:
  /// `position` has an Index for each of the first axes.
  Point(const StagedKernel &kernel, Terms &terms, Arithmetic &arithmetic,
        llvm::ArrayRef<TermId> position);

  /// Says that the position along `axis` is `start` plus a coordinate that lanes take.
  void setLanes(unsigned axis, TermId start, TermId coordinate) {
    lanes = {axis, start, coordinate};
  }
  /// Unless `condition` holds, nothing that varies along an inner axis is loaded or checked.
  void restrictRow(TermId condition) { rowExists = condition; }
  /// Each reduction must get its value this way, and a load may.
  void define(NodeId id, TermId value) { values[id] = value; }

  TermId valueOf(NodeId id);
  TermId index(const Expr &expr) { return terms.index(expr, variables); }

private:
  struct Lanes {
    unsigned axis;
    TermId start;
    TermId coordinate;
  };

  TermId translate(NodeId id);
  TermId holds(const Expr &margin);
  TermId applies(const Node &node);
  TermId report(NodeId id, TermId isBad, TermId detail);
  TermId checkIndex(NodeId id);

  const StagedKernel &kernel;
  Terms &terms;
  Arithmetic &arithmetic;
  llvm::SmallVector<TermId> variables;
  std::vector<std::optional<TermId>> values;
  std::optional<Lanes> lanes;
  TermId rowExists;
};

} // namespace fusec::halide
