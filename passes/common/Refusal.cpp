#include "passes/common/Refusal.h"

using namespace mlir;

namespace fusec {

SmallVector<Refusal> boundariesOf(KernelOp kernel) {
  SmallVector<Refusal> refusals(kernel.getNumOperands());
  if (ArrayAttr details = kernel.getBoundariesAttr())
    for (auto [refusal, detail] : llvm::zip(refusals, details))
      refusal.detail = cast<StringAttr>(detail).str();
  if (ArrayAttr reasons = kernel.getReasonsAttr())
    for (auto [refusal, reason] : llvm::zip(refusals, reasons))
      refusal.reason = cast<ReasonAttr>(reason).getValue();
  return refusals;
}

void setBoundaries(KernelOp kernel, ArrayRef<Refusal> refusals) {
  if (llvm::all_of(refusals, [](const Refusal &refusal) { return refusal.detail.empty(); })) {
    kernel.removeBoundariesAttr();
    kernel.removeReasonsAttr();
    return;
  }
  Builder builder(kernel.getContext());
  SmallVector<Attribute> details;
  SmallVector<Attribute> reasons;
  for (const Refusal &refusal : refusals) {
    details.push_back(builder.getStringAttr(refusal.detail));
    reasons.push_back(builder.getAttr<ReasonAttr>(refusal.reason));
  }
  kernel.setBoundariesAttr(builder.getArrayAttr(details));
  kernel.setReasonsAttr(builder.getArrayAttr(reasons));
}

} // namespace fusec
