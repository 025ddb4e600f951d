// The branches, loops and reads of sizes of a fused graph, by the names that reports give them.
#pragma once

#include "dialects/fuse/ControlOps.h"

#include "llvm/ADT/MapVector.h"

#include <string>
#include <vector>

namespace fusec {

class ControlOutline {
public:
  explicit ControlOutline(mlir::func::FuncOp function);

  /// In program order.
  auto ops() const { return names.keys(); }
  bool empty() const { return names.empty(); }
  /// "loop_0", "branch_1" or "read_2". Empty for any other op.
  std::string nameOf(mlir::Operation *op) const { return names.lookup(op); }
  /// The regions around `op`, outermost first: "loop_0", "branch_1 then".
  std::vector<std::string> pathTo(mlir::Operation *op) const;
  /// For kernels and control ops. A branch or a loop comes before the ops within it.
  bool isBefore(mlir::Operation *a, mlir::Operation *b) const {
    return places.at(a) < places.at(b);
  }

private:
  llvm::MapVector<mlir::Operation *, std::string> names;
  llvm::DenseMap<mlir::Operation *, size_t> places;
};

/// "branch", "loop" or "read".
std::string_view kindOfControl(mlir::Operation *op);
/// "n steps, counted by t", "waits for data; gives the size k".
std::string summarizeControl(mlir::Operation *op);

} // namespace fusec
