#include "passes/composites/Monotone.h"

#include "dialects/fuse/GraphBuilder.h"

using namespace mlir;

namespace fusec::composites {
namespace {

bool rises(CompositeOp op) {
  return llvm::is_contained({"sigmoid", "softplus"}, op.getCallee()) && op.getNumOperands() == 1 &&
         op.getNumResults() == 1 && op.getOperand(0).getType() == op.getResult(0).getType();
}

/// The extreme of nothing is an infinity, which the activation would change.
bool picksAnElement(ReduceOp reduce) {
  if (!llvm::is_contained({Combiner::Max, Combiner::Min}, reduce.getCombiner()) ||
      !hasSizes(reduce.getInput().getType()))
    return false;
  Ranges ranges = rangesAround(reduce);
  Exprs sizes = sizesOf(reduce.getInput());
  return llvm::all_of(reduce.getAxes(),
                      [&](int64_t axis) { return ranges.provesNonNegative(sizes[axis] - 1); });
}

} // namespace

void takeExtremesFirst(func::FuncOp function) {
  function.walk([](ReduceOp reduce) {
    auto activation = reduce.getInput().getDefiningOp<CompositeOp>();
    if (!activation || !rises(activation) || !activation->hasOneUse() || !picksAnElement(reduce))
      return;
    GraphBuilder builder(reduce);
    Value extremes =
        builder.reduce(reduce.getCombiner(), activation.getOperand(0), reduce.getAxes());
    activation->moveBefore(reduce);
    activation.setOperand(0, extremes);
    activation.getResult(0).setType(reduce.getType());
    reduce.replaceAllUsesWith(activation.getResult(0));
    reduce.erase();
  });
}

} // namespace fusec::composites
