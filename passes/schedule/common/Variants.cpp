#include "passes/schedule/common/Variants.h"

#include "llvm/ADT/TypeSwitch.h"

namespace fusec {
namespace {

mlir::Attribute withoutOnePass(mlir::Attribute schedule) {
  return llvm::TypeSwitch<mlir::Attribute, mlir::Attribute>(schedule)
      .Case([](CpuAlongRowAttr rows) {
        return CpuAlongRowAttr::get(rows.getContext(), rows.getAxis(), rows.getLanes(),
                                    rows.getUnroll(), rows.getKeep(), rows.getSplit(),
                                    rows.getStream(), /*one_pass=*/false, rows.getWhen());
      })
      .Case<CudaAlongRowAttr, CudaAcrossRowsAttr>([]<typename Rows>(Rows rows) {
        return Rows::get(rows.getContext(), rows.getAxis(), rows.getLanes(), rows.getUnroll(),
                         rows.getGroup(), rows.getKeep(), rows.getSplit(), rows.getWide(),
                         /*one_pass=*/false, rows.getWhen());
      })
      .Default(schedule);
}

} // namespace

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

bool takesOnePass(mlir::func::FuncOp function) {
  bool found = false;
  function.walk([&](KernelOp kernel) {
    for (mlir::Attribute variant : kernel.getVariantsAttr())
      found |= variant != withoutOnePass(variant);
  });
  return found;
}

void dropOnePass(mlir::func::FuncOp function) {
  function.walk([](KernelOp kernel) {
    kernel.setVariantsAttr(mlir::ArrayAttr::get(
        kernel.getContext(), llvm::map_to_vector(kernel.getVariantsAttr(), withoutOnePass)));
  });
}

} // namespace fusec
