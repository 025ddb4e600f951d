#pragma once

#include "dialects/fuse/ControlOps.h"

#include "llvm/ADT/DenseSet.h"

namespace fusec {

/// Whether the ops after this one need another block of the plan.
inline bool endsPlanBlock(mlir::Operation *op) { return mlir::isa<ReadSizesOp, IfOp, LoopOp>(op); }

/// How long the values between a function's kernels are needed. A use inside a region counts as one
/// by each op around it.
class Lifetimes {
public:
  explicit Lifetimes(mlir::func::FuncOp function);

  /// Whether nothing reads `value` after `op`, on whatever path the call goes on.
  bool isDeadAfter(mlir::Value value, mlir::Operation *op) const;
  bool isUsedIn(mlir::Value value, mlir::Block *block) const {
    return lastUsers.contains({value, block});
  }
  /// The results of ops in the same block as `op` that are dead after it.
  llvm::ArrayRef<mlir::Value> endingAt(mlir::Operation *op) const;
  /// Whether its memory is needed after the block of the plan that makes it.
  bool outlivesPlanBlock(mlir::Value value) const { return lasting.contains(value); }

private:
  void noteUses(mlir::Block &block);
  void findLasting(mlir::Block &block);

  /// For the block that defines a value, and those within it that use it.
  llvm::DenseMap<std::pair<mlir::Value, mlir::Block *>, mlir::Operation *> lastUsers;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<mlir::Value, 2>> endings;
  llvm::DenseSet<mlir::Value> lasting;
};

} // namespace fusec
