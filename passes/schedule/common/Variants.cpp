#include "passes/schedule/common/Variants.h"

namespace fusec {

void offerVariant(llvm::SmallVectorImpl<ScheduleAttr> &variants, llvm::ArrayRef<Expr> margins,
                  const Ranges &ranges, mlir::MLIRContext *context,
                  llvm::function_ref<ScheduleAttr(ConditionAttr)> make) {
  if (!variants.empty() && !variants.back().getWhen())
    return;
  std::optional<Expr> open;
  for (const Expr &margin : margins) {
    if (margin.overflowed() || ranges.provesNonNegative(-margin - 1))
      return;
    if (!ranges.provesNonNegative(margin))
      open = open ? min(*open, margin) : margin;
  }
  if (!open)
    return variants.push_back(make(nullptr));
  // `n le 4` reads better than `0 le 4 - n`.
  Expr variable = *open - open->constantTerm();
  variants.push_back(make(ConditionAttr::get(
      context,
      variable.terms().front().coefficient < 0
          ? Condition{-variable, Condition::Relation::LessOrEqual, open->constantTerm()}
          : Condition{-open->constantTerm(), Condition::Relation::LessOrEqual, variable})));
}

bool isStencil(KernelOp kernel) {
  mlir::ArrayAttr variants = kernel.getVariantsAttr();
  auto first = variants && !variants.empty() ? llvm::dyn_cast<ScheduleAttr>(variants[0]) : nullptr;
  return first && first.getStrategy() == Strategy::Tiled &&
         kernel.getBody()->getOps<ContractOp>().empty();
}

} // namespace fusec
