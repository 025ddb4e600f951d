#include "passes/precision/Bf16.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec {
namespace {

bool isBf16Splat(Value tensor) {
  auto scalar = dyn_cast_if_present<FloatAttr>(splatValue(tensor));
  if (!scalar)
    return false;
  APFloat number = scalar.getValue();
  bool isInexact = false;
  number.convert(APFloat::BFloat(), APFloat::rmNearestTiesToEven, &isInexact);
  return !isInexact;
}

/// The widenings and constants that `tensor` is made of, and the ops that move their elements.
/// Empty if it is made of anything else.
SmallVector<Operation *> findWidenings(Value tensor) {
  llvm::SetVector<Value> values;
  values.insert(tensor);
  SmallVector<Operation *> ops;
  for (size_t next = 0; next < values.size(); ++next) {
    Operation *op = ops.emplace_back(values[next].getDefiningOp());
    if (isa_and_present<ViewOp, ConcatOp>(op))
      values.insert_range(op->getOperands());
    else if (isa_and_present<arith::ExtFOp>(op) ? !elementTypeOf(op->getOperand(0)).isBF16()
                                                : !isBf16Splat(values[next]))
      return {};
  }
  return ops;
}

} // namespace

bool isWidenedBf16(Value tensor) {
  return elementTypeOf(tensor).isF32() && !findWidenings(tensor).empty();
}

Value narrowToBf16(GraphBuilder &builder, Value tensor) {
  Type bf16 = builder.getBF16Type();
  SmallVector<Operation *> ops = findWidenings(tensor);
  if (ops.empty() ||
      llvm::any_of(ops, [&](Operation *op) { return op->getBlock() != tensor.getParentBlock(); }))
    return builder.convert(tensor, bf16);
  llvm::sort(ops, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  IRMapping narrow;
  for (Operation *op : ops) {
    Value wide = op->getResult(0);
    if (isa<arith::ExtFOp>(op))
      narrow.map(wide, op->getOperand(0));
    else if (isa<arith::ConstantOp>(op))
      narrow.map(wide, builder.convert(wide, bf16));
    else
      builder.clone(*op, narrow)->getResult(0).setType(tensorType(sizesOf(wide), bf16));
  }
  return narrow.lookup(tensor);
}

bool hasBf16Operands(ContractOp contract) {
  return elementTypeOf(contract.getLhs()).isBF16() ||
         (llvm::all_of(contract->getOperands(), isWidenedBf16) &&
          !llvm::all_of(contract->getOperands(), splatValue));
}

} // namespace fusec
