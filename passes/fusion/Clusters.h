// The ops of one block, grouped into clusters that always form an acyclic graph.
#pragma once

#include "dialects/fuse/Fuse.h"
#include "passes/fusion/FusionPolicy.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SetVector.h"

#include <vector>

namespace fusec {

using ClusterId = unsigned;

/// Whether `source` is the place to cut, if a matmul's epilogue cannot go on through `reader`: it
/// is bytes that the reader widens, the reader pads it, or its range is sought for a dynamic
/// quantisation. Such ops meet only after the epilogues have formed.
bool endsEpilogue(mlir::Value source, mlir::Operation *reader);

/// Views, iotas and splat constants belong to no cluster: each kernel gets its own copy of those
/// that it uses. An op that cannot be fused is a fixed cluster of its own.
class Clusters {
public:
  struct Cluster {
    /// In program order. Empty once merged into another.
    llvm::SmallVector<mlir::Operation *> ops;
    llvm::SmallSetVector<ClusterId, 4> producers;
    llvm::SmallSetVector<ClusterId, 4> consumers;
    /// Of a control op: the requirements that can be checked once it has bound its symbols.
    llvm::SmallVector<mlir::Operation *, 0> checks;
    bool fixed = false;
    /// It uses weights and constants alone, so it can run once, when the model is loaded.
    bool weightsOnly = false;
    /// Grows with each merge.
    unsigned version = 0;
  };

  /// What a kernel made of some clusters would hold.
  struct Contents {
    llvm::SmallVector<mlir::Operation *> ops;
    llvm::SmallVector<mlir::Value> inputs;
    llvm::SmallVector<mlir::Value> outputs;
  };

  /// Where a fixed op, or a scatter as its destination, uses a view, iota or splat, this adds an
  /// identity view to store it. Elementwise ops start out together if the policy lets them and
  /// nothing else reads what passes between them.
  Clusters(mlir::Block &block, FusionPolicy &policy, size_t opLimit);

  const Cluster &operator[](ClusterId id) const { return clusters[id]; }
  ClusterId of(mlir::Operation *op) const { return clusterOf.at(op); }
  bool contains(mlir::Operation *op) const { return clusterOf.contains(op); }
  /// Producers first.
  llvm::SmallVector<ClusterId> inOrder() const;

  /// What `op` reads, looking through views.
  llvm::SmallVector<mlir::Value> sourcesOf(mlir::Operation *op) const;
  /// The ops that read `source`, in program order.
  llvm::ArrayRef<mlir::Operation *> readersOf(mlir::Value source) const;
  Contents contents(llvm::ArrayRef<ClusterId> ids) const;

  /// A third cluster on a path between the two, which would make their union depend on itself.
  std::optional<ClusterId> between(ClusterId a, ClusterId b) const;
  /// Requires that nothing lies between them. Returns the one that remains.
  ClusterId merge(ClusterId a, ClusterId b);

private:
  bool isShared(mlir::Operation *op) const;
  void storeWhatFixedOpsUse(mlir::Block &block);
  void formClusters(mlir::Block &block, FusionPolicy &policy, size_t opLimit);
  /// Puts each op after those that bind its symbols, and after the requirements that it relies on.
  void orderBySymbols(mlir::Block &block);
  void connect(ClusterId producer, ClusterId consumer);
  /// The clusters that `first` leads to and that stand before `last`.
  llvm::SetVector<ClusterId> descendantsBefore(ClusterId first, ClusterId last) const;

  std::vector<Cluster> clusters;
  llvm::DenseMap<mlir::Operation *, ClusterId> clusterOf;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<mlir::Operation *, 2>> readers;
  llvm::DenseSet<mlir::Operation *> storedViews;
  /// A topological order, merged clusters included, and each cluster's place in it.
  std::vector<ClusterId> order;
  std::vector<size_t> place;
};

} // namespace fusec
