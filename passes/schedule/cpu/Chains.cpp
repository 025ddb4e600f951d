#include "passes/schedule/cpu/Chains.h"

#include "dialects/expr/ExprDivision.h"
#include "passes/common/GraphUtils.h"
#include "passes/stages/Sort.h"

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

/// Whether the results of `producer` can pass to the next kernel in the blocks of rows that `end`
/// takes.
bool passesInBlocks(KernelOp kernel, const StagedKernel &producer, const StagedKernel &consumer,
                    const StagedKernel &end) {
  bool hasRows = producer.contraction ? producer.extent(MAxis) == end.extent(MAxis)
                                      : !producer.stages.empty() && !producer.scatter;
  return hasRows && !Sort::of(producer) && chainedRows(producer) == chainedRows(end) &&
         llvm::all_of(kernel.getResults(), [&](OpResult result) {
           return keepsToItsRow(producer, kernel.getNumOperands() + result.getResultNumber()) &&
                  keepsToItsRow(consumer, result.use_begin()->getOperandNumber());
         });
}

/// Whether `consumer` alone reads the results of `producer`, and each of them once.
bool feedsOnly(KernelOp producer, Operation *consumer) {
  return producer.getNumResults() != 0 && llvm::all_of(producer.getResults(), [&](Value result) {
           return result.hasOneUse() && *result.user_begin() == consumer;
         });
}

/// Whether all results but the last, which is the link, have one element for each row. They are
/// stored whole.
bool hasOneLink(KernelOp kernel, const StagedKernel &staged) {
  return llvm::all_of(kernel.getResults().drop_back(), [&](Value result) {
    return product(sizesOf(result)) == chainedRows(staged);
  });
}

/// The members of the chain that `last` ends, if any. None of the earlier ones is `excluded`.
SmallVector<KernelOp> findChain(KernelOp last, const StagedKernels &kernels,
                                const DenseSet<Operation *> &excluded) {
  const StagedKernel &end = kernels.find(last)->second;
  auto feeder = [&](KernelOp consumer) -> KernelOp {
    // The largest, since a kernel may also read a number for each row from another.
    KernelOp best;
    double most = -1;
    for (Value input : consumer.getInputs()) {
      auto producer = input.getDefiningOp<KernelOp>();
      if (!producer || !kernels.contains(producer) || !feedsOnly(producer, consumer) ||
          producer->getBlock() != last->getBlock() || excluded.contains(producer))
        continue;
      const StagedKernel &staged = kernels.find(producer)->second;
      double count = end.ranges.typical(product(sizesOf(input)));
      if (count > most && hasOneLink(producer, staged) &&
          passesInBlocks(producer, staged, kernels.find(consumer)->second, end)) {
        best = producer;
        most = count;
      }
    }
    return best;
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

void putLinkLast(KernelOp kernel) {
  Operation *reader = kernel->use_empty() ? nullptr : *kernel->user_begin();
  auto multiplies = [](Operation *op) {
    return isa_and_present<KernelOp>(op) && !op->getRegion(0).getOps<ContractOp>().empty();
  };
  if (kernel.getNumResults() < 2 || multiplies(kernel) || !multiplies(reader) ||
      !feedsOnly(kernel, reader))
    return;
  Ranges ranges = rangesAround(kernel);
  auto count = [&](Value result) { return ranges.typical(product(sizesOf(result))); };
  OpResult last = kernel->getResults().back();
  OpResult largest = last;
  for (OpResult result : kernel->getResults())
    largest = count(result) > count(largest) ? result : largest;

  auto exchange = [](OpOperand &a, OpOperand &b) {
    Value first = a.get();
    a.set(b.get());
    b.set(first);
  };
  MutableArrayRef<OpOperand> yielded = kernel.getBody()->getTerminator()->getOpOperands();
  exchange(yielded[largest.getResultNumber()], yielded.back());
  exchange(*largest.use_begin(), *last.use_begin());
  for (OpResult result : {largest, last})
    result.setType(yielded[result.getResultNumber()].get().getType());
}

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
    if (!feedsOnly(producer, members[index + 1]) || !hasOneLink(producer, *stages[index]))
      return "each kernel must write one link, which only the next kernel reads";
    if (!passesInBlocks(producer, *stages[index], *stages[index + 1], *stages.back()))
      return "its kernels must have the same rows, and touch no other row of a link";
  }
  return std::nullopt;
}

} // namespace fusec
