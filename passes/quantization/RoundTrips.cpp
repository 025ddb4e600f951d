#include "passes/quantization/RoundTrips.h"

#include "passes/quantization/Dequantized.h"
#include "passes/quantization/Rounding.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec::quantization {
namespace {

Operation *onlyUser(Value value) { return value.hasOneUse() ? *value.user_begin() : nullptr; }

/// What undoes the zero point and the conversion of `rounding`, if nothing else reads its levels.
Value stepsAfter(const Rounding &rounding) {
  std::optional<double> zeroPoint = rounding.knownZeroPoint();
  Operation *op = onlyUser(rounding.result());
  if (!zeroPoint || !(rounding.isUnsigned ? isa_and_present<arith::ExtUIOp>(op)
                                          : isa_and_present<arith::ExtSIOp>(op)))
    return nullptr;
  op = onlyUser(op->getResult(0));
  if (*zeroPoint != 0) {
    if (!isa_and_present<arith::SubIOp>(op) || uniformValue(op->getOperand(1)) != zeroPoint)
      return nullptr;
    op = onlyUser(op->getResult(0));
  }
  return isa_and_present<arith::SIToFPOp>(op) && elementTypeOf(op->getResult(0)).isF32()
             ? op->getResult(0)
             : Value();
}

/// The elementwise ops between `steps` and the next bytes. None if any other op reads one.
SmallVector<Operation *> opsUntilBytes(Value steps) {
  llvm::SetVector<Operation *> found;
  found.insert(steps.getDefiningOp());
  for (size_t next = 0; next < found.size(); ++next) {
    if (!isElementwise(found[next]))
      return {};
    if (!elementTypeOf(found[next]->getResult(0)).isInteger(8))
      found.insert_range(found[next]->getUsers());
  }
  return found.takeVector();
}

/// For each value, the last op before it that is no view and not elementwise: the one whose kernel
/// it will be computed in.
DenseMap<Value, Operation *> findOrigins(Block &block) {
  DenseMap<Value, Operation *> origins;
  for (Operation &op : block) {
    Operation *origin = isa<ContractOp, ReduceOp>(op) ? &op : nullptr;
    if (isElementwise(&op) || isa<ViewOp>(op))
      for (Value operand : op.getOperands())
        if (Operation *other = origins.lookup(operand))
          origin = origin && other->isBeforeInBlock(origin) ? origin : other;
    for (Value result : op.getResults())
      origins[result] = origin;
  }
  return origins;
}

} // namespace

DenseMap<Value, Value> findRoundTrips(Block &block) {
  DenseMap<Value, Operation *> origins = findOrigins(block);
  DenseMap<Value, Value> found;
  for (Operation &op : block) {
    std::optional<Rounding> rounding = Rounding::endingIn(&op);
    Value steps = rounding ? stepsAfter(*rounding) : Value();
    SmallVector<Operation *> readers = steps ? opsUntilBytes(steps) : SmallVector<Operation *>();
    // Of two matmuls whose results meet, only the later one takes the ops that join them.
    if (!readers.empty() && llvm::all_of(readers, [&](Operation *reader) {
          return origins.lookup(reader->getResult(0)) == origins.lookup(steps);
        }))
      found[rounding->result()] = steps;
  }
  return found;
}

} // namespace fusec::quantization
