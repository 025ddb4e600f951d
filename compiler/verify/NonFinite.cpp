#include "compiler/verify/NonFinite.h"

#include "dialects/fuse/ControlOps.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>

#include <cmath>

using namespace mlir;

namespace fusec::reference {

void NonFiniteFinder::scan(Value value, const Tensor &tensor,
                           function_ref<bool(int64_t, bool)> isInherited,
                           function_ref<void(NonFinite &, int64_t)> describeSource) {
  if (!isFloat(tensor.type) || found.size() == 2)
    return;
  Holds own;
  for (int64_t position = 0, count = tensor.elementCount(); position < count; ++position) {
    double x = loadFloat(tensor, position);
    if (std::isfinite(x))
      continue;
    bool isNan = std::isnan(x);
    (isNan ? own.nan : own.infinity) = true;
    if (llvm::any_of(found, [&](const NonFinite &earlier) { return earlier.isNan == isNan; }) ||
        isInherited(position, isNan))
      continue;
    describeSource(found.emplace_back(NonFinite{isNan, indexAt(position, tensor.sizes)}), position);
  }
  holds[value] = own;
}

void NonFiniteFinder::noteInput(BlockArgument argument, const std::string &name,
                                const Tensor &tensor) {
  scan(
      argument, tensor.rowMajor(), [](int64_t, bool) { return false; },
      [&](NonFinite &source, int64_t) { source.where = fmt::format("input '{}'", name); });
}

void NonFiniteFinder::noteResult(OpResult result, ArrayRef<Bounded> operands,
                                 const Bounded &value) {
  Operation *op = result.getOwner();
  bool byElement = isElementwise(op);
  // No result tells what a carried value holds.
  if (isa<LoopOp>(op->getParentOp()))
    for (auto [name, operand] : llvm::zip_equal(op->getOperands(), operands))
      if (isa<BlockArgument>(name))
        scan(name, operand.values(), [](int64_t, bool) { return true; }, nullptr);
  // A NaN from an infinity is new. An infinity from either is not.
  auto isInherited = [&](int64_t position, bool isNan) {
    if (isa<arith::ConstantOp, ViewOp, KernelOp, ChainOp, IfOp, LoopOp>(op))
      return true;
    for (auto [name, operand] : llvm::zip_equal(op->getOperands(), operands)) {
      Holds given = holds.lookup(name);
      if (byElement && isFloat(operand.type())) {
        double x = loadFloat(operand.values(), position);
        given = {std::isnan(x), std::isinf(x)};
      }
      if (given.nan || (given.infinity && !isNan))
        return true;
    }
    return false;
  };
  scan(result, value.values(), isInherited, [&](NonFinite &source, int64_t position) {
    if (auto parameter = dyn_cast<ParameterOp>(op)) {
      source.where = fmt::format("weight '{}'", parameter.getKey().str());
      return;
    }
    source.where = describe(op->getLoc());
    source.op = op->getName().stripDialect().str();
    for (const Bounded &operand : operands)
      if (byElement && isFloat(operand.type()))
        source.operands.push_back(loadFloat(operand.values(), position));
  });
}

} // namespace fusec::reference
