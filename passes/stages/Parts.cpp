#include "passes/stages/Parts.h"

#include "passes/common/ChainUtils.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec {

std::optional<ColumnParts> partsOf(const StagedKernel &kernel) {
  const Node *sums = kernel.contraction ? &kernel.nodes[*kernel.contraction] : nullptr;
  return sums && sums->expr != 0 ? ColumnParts::of(sums->op) : std::nullopt;
}

int64_t pointsPerEvaluation(const StagedKernel &kernel, AxisSet axes) {
  std::optional<ColumnParts> parts = partsOf(kernel);
  return parts && (axes & kernel.innerAxes()) == 0 ? parts->count : 1;
}

void forgetColumnParts(func::FuncOp function) {
  llvm::SetVector<KernelOp> kernels;
  function.walk([&](ContractOp contract) {
    auto kernel = contract->getParentOfType<KernelOp>();
    if (contract->removeAttr(kColumnPartsAttr) && kernel)
      kernels.insert(kernel);
  });
  if (!kernels.empty())
    inlineChains(function);
  IRRewriter rewriter(function.getContext());
  for (KernelOp kernel : kernels) {
    Operation *yield = kernel.getBody()->getTerminator();
    rewriter.inlineBlockBefore(kernel.getBody(), kernel, kernel.getInputs());
    rewriter.replaceOp(kernel, yield->getOperands());
    rewriter.eraseOp(yield);
  }
}

} // namespace fusec
