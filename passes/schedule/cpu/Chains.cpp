#include "passes/schedule/cpu/Chains.h"

#include "dialects/expr/ExprDivision.h"
#include "passes/common/GraphUtils.h"

using namespace mlir;

namespace fusec {
namespace {

unsigned rowAxisCount(const StagedKernel &kernel) {
  return kernel.contraction ? unsigned{NAxis} : kernel.outerCount;
}

/// Whether each row of the kernel touches only the same row of a buffer.
bool keepsToItsRow(const StagedKernel &kernel, unsigned buffer) {
  unsigned axes = rowAxisCount(kernel);
  std::optional<Expr> length =
      exactQuotient(product(sizesOf(kernel.buffers[buffer])), chainedRows(kernel));
  if (!length)
    return false;
  Expr start = linearize(identityIndex(axes), kernel.extents(0, axes)) * *length;
  // The first and the last row are in bounds, so what is the same for all is within the row.
  auto isInRow = [&](const Expr &offset) {
    Expr rest = kernel.ranges.simplify(offset - start);
    return llvm::none_of(llvm::seq(axes), [&](unsigned axis) { return rest.uses(axis); });
  };
  for (const Node &node : kernel.nodes)
    if (node.kind == Node::Kind::Load && node.slot == buffer &&
        (!node.predicate.empty() || !node.after.empty() || !isInRow(node.expr)))
      return false;
  return llvm::all_of(kernel.allStores(), [&](const Store *store) {
    return store->buffer != buffer || isInRow(store->offset);
  });
}

/// Whether the one result of `producer` can pass to `use` in the blocks of rows that `end` takes.
bool passesInBlocks(const StagedKernel &producer, const StagedKernel &consumer, OpOperand &use,
                    const StagedKernel &end) {
  bool hasRows = producer.contraction ? producer.extent(MAxis) == end.extent(MAxis)
                                      : !producer.stages.empty() && !producer.scatter;
  return hasRows && chainedRows(producer) == chainedRows(end) &&
         keepsToItsRow(producer, use.get().getDefiningOp()->getNumOperands()) &&
         keepsToItsRow(consumer, use.getOperandNumber());
}

/// The members of the chain that `last` ends, if any. None of the earlier ones is `excluded`.
SmallVector<KernelOp> findChain(KernelOp last, const StagedKernels &kernels,
                                const DenseSet<Operation *> &excluded) {
  const StagedKernel &end = kernels.find(last)->second;
  auto feeder = [&](KernelOp consumer) -> KernelOp {
    for (OpOperand &use : consumer->getOpOperands()) {
      auto producer = use.get().getDefiningOp<KernelOp>();
      if (producer && kernels.contains(producer) && producer.getNumResults() == 1 &&
          use.get().hasOneUse() && producer->getBlock() == last->getBlock() &&
          !excluded.contains(producer) &&
          passesInBlocks(kernels.find(producer)->second, kernels.find(consumer)->second, use, end))
        return producer;
    }
    return nullptr;
  };
  SmallVector<KernelOp> members = {last};
  for (KernelOp member = feeder(last); member; member = feeder(member)) {
    members.insert(members.begin(), member);
    if (!kernels.find(member)->second.contraction)
      continue;
    // Two plain layers gain nothing: each block of rows would read all their weights again.
    return members.size() > 2 || end.extent(BatchAxis) != 1 ? members : SmallVector<KernelOp>();
  }
  return {};
}

} // namespace

Expr chainedRows(const StagedKernel &kernel) {
  return product(kernel.extents(0, rowAxisCount(kernel)));
}

SmallVector<SmallVector<KernelOp>> findChains(const StagedKernels &kernels) {
  SmallVector<SmallVector<KernelOp>> chains;
  // In each block, what runs only once and what is in a chain already.
  DenseMap<Block *, DenseSet<Operation *>> excluded;
  for (const auto &[op, staged] : kernels) {
    if (!staged.contraction)
      continue;
    auto [entry, isNew] = excluded.try_emplace(op->getBlock());
    if (isNew)
      entry->second = findWeightsOnlyOps(*op->getBlock());
    SmallVector<KernelOp> members = findChain(cast<KernelOp>(op), kernels, entry->second);
    if (members.empty())
      continue;
    entry->second.insert_range(members);
    chains.push_back(std::move(members));
  }
  return chains;
}

std::optional<StringRef> findChainObstacle(ChainOp chain, ArrayRef<const StagedKernel *> stages) {
  auto members = llvm::to_vector(chain.getBody()->getOps<KernelOp>());
  if (!llvm::equal(chain.getBody()->getTerminator()->getOperands(), members.back().getResults()))
    return "its results must be those of its last kernel, in order";
  for (auto [index, staged] : llvm::enumerate(stages))
    if (staged->contraction.has_value() != (index == 0 || index + 1 == stages.size()))
      return "its first and last kernel must be matmuls, and no other";
  for (auto [index, producer] : llvm::enumerate(llvm::drop_end(members))) {
    if (producer.getNumResults() != 1 || !producer->hasOneUse() ||
        *producer->user_begin() != members[index + 1])
      return "each kernel must write one link, which only the next kernel reads";
    if (!passesInBlocks(*stages[index], *stages[index + 1], *producer->use_begin(), *stages.back()))
      return "its kernels must have the same rows, and touch no other row of a link";
  }
  return std::nullopt;
}

} // namespace fusec
