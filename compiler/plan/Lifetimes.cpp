#include "compiler/plan/Lifetimes.h"

#include "passes/common/GraphUtils.h"

using namespace mlir;

namespace fusec {
namespace {

/// Whether `use` is what a scatter starts from, for a result that `lasting` has.
bool becomesLasting(OpOperand &use, const DenseSet<Value> &lasting) {
  auto kernel = dyn_cast<KernelOp>(use.getOwner());
  if (!kernel || llvm::none_of(kernel.getResults(), [&](Value v) { return lasting.contains(v); }))
    return false;
  return llvm::any_of(kernel.getBody()->getOps<ScatterOp>(), [&](ScatterOp scatter) {
    return scatter.getDest() == kernel.getBody()->getArgument(use.getOperandNumber());
  });
}

} // namespace

Lifetimes::Lifetimes(func::FuncOp function) {
  noteUses(function.front());
  for (Block *block : blocksOutsideKernels(function)) {
    findLasting(*block);
    for (Operation &op : *block)
      for (Value value : op.getResults())
        endings[lastUsers.lookup_or({value, block}, &op)].push_back(value);
  }
}

void Lifetimes::noteUses(Block &block) {
  for (Operation &op : block) {
    for (Value value : op.getOperands())
      for (Operation *user = &op;; user = user->getParentOp()) {
        lastUsers[{value, user->getBlock()}] = user;
        if (user->getBlock() == value.getParentBlock())
          break;
      }
    if (isa<IfOp, LoopOp>(op))
      for (Region &region : op.getRegions())
        noteUses(region.front());
  }
}

void Lifetimes::findLasting(Block &block) {
  // The ops that share a block of the plan with the present one, and come after it.
  DenseSet<Operation *> near;
  for (Operation &op : llvm::reverse(block)) {
    if (endsPlanBlock(&op))
      near = {};
    for (Value value : op.getResults())
      if (llvm::any_of(value.getUses(), [&](OpOperand &use) {
            return !near.contains(use.getOwner()) || isa<YieldOp, LoopOp>(use.getOwner()) ||
                   becomesLasting(use, lasting);
          }))
        lasting.insert(value);
    // An output that is made after the first block is handed over at the end.
    if (!isa<func::ReturnOp>(op) ||
        llvm::none_of(block, [](Operation &other) { return endsPlanBlock(&other); }))
      near.insert(&op);
  }
}

bool Lifetimes::isDeadAfter(Value value, Operation *op) const {
  for (;; op = op->getParentOp()) {
    if (Operation *last = lastUsers.lookup({value, op->getBlock()});
        last && op->isBeforeInBlock(last))
      return false;
    if (op->getBlock() == value.getParentBlock())
      return true;
    // The next step reads it again.
    if (isa<LoopOp>(op->getParentOp()))
      return false;
  }
}

ArrayRef<Value> Lifetimes::endingAt(Operation *op) const {
  auto found = endings.find(op);
  return found == endings.end() ? ArrayRef<Value>() : ArrayRef<Value>(found->second);
}

} // namespace fusec
