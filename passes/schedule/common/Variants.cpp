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

void setVariants(KernelOp kernel, llvm::ArrayRef<ScheduleAttr> variants) {
  kernel.setVariantsAttr(
      mlir::ArrayAttr::get(kernel.getContext(), llvm::to_vector_of<mlir::Attribute>(variants)));
}

bool isStencil(KernelOp kernel) {
  mlir::ArrayAttr variants = kernel.getVariantsAttr();
  return variants && llvm::any_of(variants, llvm::IsaPred<StencilAttr>);
}

bool hasStencils(mlir::func::FuncOp function) {
  return function
      .walk([](KernelOp kernel) { return mlir::WalkResult(mlir::failure(isStencil(kernel))); })
      .wasInterrupted();
}

} // namespace fusec
