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

/// The members before `last` of the chain that it ends, if any, latest first.
SmallVector<KernelOp> findChain(KernelOp last, const StagedKernels &kernels,
                                const DenseSet<Operation *> &weightsOnly) {
  const StagedKernel &end = kernels.find(last)->second;
  auto feeder = [&](KernelOp consumer) -> KernelOp {
    for (OpOperand &use : consumer->getOpOperands()) {
      auto producer = use.get().getDefiningOp<KernelOp>();
      if (!producer || !kernels.contains(producer) || producer.getNumResults() != 1 ||
          !use.get().hasOneUse() || producer->getBlock() != last->getBlock() ||
          weightsOnly.contains(producer) || isInChain(producer))
        continue;
      const StagedKernel &staged = kernels.find(producer)->second;
      bool hasRows = staged.contraction ? staged.extent(MAxis) == end.extent(MAxis)
                                        : !staged.stages.empty() && !staged.scatter;
      if (hasRows && chainedRows(staged) == chainedRows(end) &&
          keepsToItsRow(staged, producer.getNumOperands()) &&
          keepsToItsRow(kernels.find(consumer)->second, use.getOperandNumber()))
        return producer;
    }
    return nullptr;
  };
  SmallVector<KernelOp> members;
  for (KernelOp member = feeder(last); member; member = feeder(member)) {
    members.push_back(member);
    if (!kernels.find(member)->second.contraction)
      continue;
    // Two plain layers gain nothing: each block of rows would read all their weights again.
    return members.size() > 1 || end.extent(BatchAxis) != 1 ? members : SmallVector<KernelOp>();
  }
  return {};
}

} // namespace

Expr chainedRows(const StagedKernel &kernel) {
  return product(kernel.extents(0, rowAxisCount(kernel)));
}

bool isInChain(KernelOp kernel) {
  auto previous = dyn_cast_if_present<KernelOp>(kernel->getPrevNode());
  return kernel.getFeedsNext() || (previous && previous.getFeedsNext());
}

void formChains(const StagedKernels &kernels) {
  for (Operation *op : llvm::make_first_range(kernels))
    cast<KernelOp>(op).setFeedsNext(false);
  DenseMap<Block *, DenseSet<Operation *>> weightsOnly;
  for (const auto &[op, staged] : kernels) {
    if (!staged.contraction)
      continue;
    auto [entry, isNew] = weightsOnly.try_emplace(op->getBlock());
    if (isNew)
      entry->second = findWeightsOnlyOps(*op->getBlock());
    Operation *next = op;
    for (KernelOp member : findChain(cast<KernelOp>(op), kernels, entry->second)) {
      member->moveBefore(next);
      member.setFeedsNext(true);
      next = member;
    }
  }
}

} // namespace fusec
