#pragma once

#include "passes/common/Refusal.h"
#include "passes/fusion/Switches.h"

#include "mlir/IR/Block.h"
#include "llvm/ADT/DenseMap.h"

namespace fusec {

/// Every merge passes here: it obeys the switches, and keeps the log.
class FusionPolicy {
public:
  using Ops = llvm::ArrayRef<mlir::Operation *>;

  /// Without `mayMerge`, nothing merges.
  FusionPolicy(bool mayMerge, const FusionSwitches &switches, FusionLog &log)
      : mayMerge(mayMerge), switches(switches), log(log) {}
  /// Comes first for each block, once that has all its ops.
  void survey(mlir::Block &block);

  /// Why two groups of ops must stay apart, if they must.
  std::optional<Refusal> objectTo(Ops a, Ops b) const;
  /// The same for any further merge of a kind.
  std::optional<Refusal> objectTo(FusionKind kind) const;

  void record(FusionKind kind, mlir::Operation *first, mlir::Operation *second);
  /// Says in which kernel the merges of these ops ended up.
  void settle(Ops ops, llvm::StringRef kernel);

private:
  void applySwitches(const std::vector<mlir::Operation *> &ops);

  bool mayMerge;
  const FusionSwitches &switches;
  FusionLog &log;
  /// The places count on from one block to the next.
  unsigned firstPlace = 0;
  llvm::DenseMap<mlir::Operation *, unsigned> places;
  /// An op, with each other op that it must avoid (null for all), and the switch that says so.
  llvm::DenseMap<mlir::Operation *, std::vector<std::pair<mlir::Operation *, std::string>>> bans;
  /// By the first op of each, indices into the log.
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<size_t, 2>> merges;
};

} // namespace fusec
