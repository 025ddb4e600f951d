// Gives a contraction the bf16 tensors that its operands were widened from, and moves each rounding
// that feeds one up to where its tensor is computed.
//
//   Before:  %r = arith.truncf (fuse.view %x) : bf16
//            %c = fuse.contract "mk,kn->mn" (fuse.concat (arith.extf %r), %zeros), (arith.extf %w)
//   After:   %r = fuse.view (arith.truncf %x : bf16)
//            %c = fuse.contract "mk,kn->mn" (fuse.concat %r, %narrowZeros), %w
//
// Fusion then rounds in the kernel that computes %x, and the matmul reads the result in place. For
// a target that has bf16 dot products: any other would have to widen the operands again.
#include "passes/common/GraphUtils.h"
#include "passes/common/Passes.h"
#include "passes/precision/Bf16.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec {
namespace {

/// The roundings to bf16 whose results contractions read, as they are or moved.
SmallVector<arith::TruncFOp> findRoundedOperands(Block &block) {
  llvm::SetVector<Value> operands;
  for (ContractOp contract : block.getOps<ContractOp>())
    if (elementTypeOf(contract.getLhs()).isBF16())
      operands.insert_range(contract->getOperands());
  SmallVector<arith::TruncFOp> roundings;
  for (size_t next = 0; next < operands.size(); ++next) {
    Operation *op = operands[next].getDefiningOp();
    if (isa_and_present<ViewOp, ConcatOp>(op))
      operands.insert_range(op->getOperands());
    else if (auto rounding = dyn_cast_if_present<arith::TruncFOp>(op))
      roundings.push_back(rounding);
  }
  return roundings;
}

/// Whether to round the operands of `op` in place of its result.
bool roundsBefore(Operation *op, const Ranges &ranges) {
  // A concat that stays for others would be copied twice.
  if (isa_and_present<ConcatOp>(op))
    return op->hasOneUse();
  auto view = dyn_cast_if_present<ViewOp>(op);
  if (!view)
    return false;
  // Queries, keys and values are slices of one result, which its kernel can round on the way out.
  constexpr double kMostSlices = 8;
  double slices = view.getSource().getDefiningOp() ? kMostSlices : 1;
  return ranges.typical(product(sizesOf(view.getSource()))) <=
         slices * ranges.typical(product(sizesOf(view)));
}

void roundEarly(SmallVector<arith::TruncFOp> pending, const Ranges &ranges) {
  while (!pending.empty()) {
    arith::TruncFOp rounding = pending.pop_back_val();
    Operation *mover = rounding.getIn().getDefiningOp();
    if (!roundsBefore(mover, ranges))
      continue;
    GraphBuilder builder(rounding);
    IRMapping rounded;
    for (Value operand : mover->getOperands()) {
      if (rounded.contains(operand))
        continue;
      rounded.map(operand, builder.convert(operand, builder.getBF16Type()));
      pending.push_back(rounded.lookup(operand).getDefiningOp<arith::TruncFOp>());
    }
    Value moved = builder.clone(*mover, rounded)->getResult(0);
    moved.setType(rounding.getType());
    rounding.replaceAllUsesWith(moved);
    rounding.erase();
    if (mover->use_empty())
      mover->erase();
  }
}

/// False if the block multiplies no bf16.
bool narrowOperands(Block &block) {
  bool hasAny = false;
  for (ContractOp contract : block.getOps<ContractOp>()) {
    if (!hasBf16Operands(contract))
      continue;
    hasAny = true;
    GraphBuilder builder(contract);
    for (OpOperand &operand : contract->getOpOperands())
      if (elementTypeOf(operand.get()).isF32())
        operand.set(narrowToBf16(builder, operand.get()));
  }
  if (!hasAny)
    return false;
  eraseDeadOps(block);
  roundEarly(findRoundedOperands(block), rangesAround(block.getParentOp()));
  return true;
}

/// A widening that its readers share would be stored, in twice the bytes of its source.
void widenForEachReader(Block &block) {
  for (auto widening : llvm::make_early_inc_range(block.getOps<arith::ExtFOp>())) {
    if (!elementTypeOf(widening.getIn()).isBF16())
      continue;
    OpBuilder builder(widening);
    while (widening.getOut().hasNUsesOrMore(2))
      widening->use_begin()->set(builder.clone(*widening)->getResult(0));
  }
}

struct NarrowOperandsPass : PassWrapper<NarrowOperandsPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(NarrowOperandsPass)

  StringRef getArgument() const override { return "fuse-narrow-operands"; }
  StringRef getDescription() const override { return "Let contractions take bf16 as it is"; }

  void runOnOperation() override {
    bool hasChanged = false;
    for (Block *block : blocksOutsideKernels(getOperation()))
      hasChanged |= narrowOperands(*block);
    if (!hasChanged)
      return;
    // Views that a cast kept apart now meet, and one tensor may have been rounded several times.
    OpPassManager tidying(func::FuncOp::getOperationName());
    tidying.addPass(createSimplifyPass());
    if (failed(runPipeline(tidying, getOperation())))
      return signalPassFailure();
    for (Block *block : blocksOutsideKernels(getOperation()))
      widenForEachReader(*block);
  }
};

} // namespace

std::unique_ptr<Pass> createNarrowOperandsPass() { return std::make_unique<NarrowOperandsPass>(); }

} // namespace fusec
