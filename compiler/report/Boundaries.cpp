#include "compiler/report/Boundaries.h"

#include "passes/common/ChainUtils.h"

#include "llvm/ADT/DenseSet.h"

using namespace mlir;

namespace fusec {
namespace {

Expr bytesOf(Value value) { return product(sizesOf(value)) * byteWidthOf(elementTypeOf(value)); }

bool isFree(Operation *op) { return isa_and_present<ViewOp, IotaOp, arith::ConstantOp>(op); }

} // namespace

Expr bytesSavedBy(KernelOp kernel) {
  Ranges ranges = rangesAround(kernel);
  Operation *yield = kernel.getBody()->getTerminator();
  DenseSet<Value> readOnce;
  Expr saved;
  for (Operation &op : kernel.getBody()->without_terminator()) {
    if (isFree(&op))
      continue;
    for (Value operand : llvm::SmallSetVector<Value, 4>(llvm::from_range, op.getOperands())) {
      Value source = operand;
      while (auto view = source.getDefiningOp<ViewOp>())
        source = view.getSource();
      if (isFree(source.getDefiningOp()) ||
          (isa<BlockArgument>(source) && readOnce.insert(source).second))
        continue;
      // A slice reads less than its source has, and a broadcast no more.
      bool isPart = ranges.typical(bytesOf(operand)) < ranges.typical(bytesOf(source));
      saved = saved + bytesOf(isPart ? operand : source);
    }
    for (Value result : op.getResults())
      if (!llvm::is_contained(yield->getOperands(), result))
        saved = saved + bytesOf(result);
  }
  for (Value link : llvm::make_filter_range(kernel.getResults(), isLink))
    saved = saved + bytesOf(link) * 2;
  return saved;
}

std::string_view remedyFor(Reason reason, KernelOp producer) {
  using enum Reason;
  if (producer && writesLink(producer) && reason != FusionOff && reason != SwitchedOff)
    return "none is needed, since it passes in blocks that stay in the cache";
  switch (reason) {
  case FusionOff:
    return "compile without --no-fuse";
  case SwitchedOff:
    return "leave it out of --disable";
  case RunsOnce:
    return "none is needed, since no call pays for it";
  case NoHalide:
    return "install Halide; `fusec doctor` says how";
  case AlreadyKernel:
    return "none for packing, which pays; if the operand never changes, make it a weight or freeze "
           "it, and it is packed once";
  case SecondMatmul:
    return "multiply the weights in advance, if only linear ops lie between the two matmuls";
  case MatmulWithReduction:
    return "none within one kernel; only a reduction between two matmuls can run with them, as a "
           "chain";
  case OpBetween:
    return "use this value on one side of that op only, or compute it again after it";
  case CostlyToRecompute:
    return "storing it is faster; only cheaper ops or fewer uses would change that";
  case TooManyIndices:
    return "read the value through fewer shifts, slices or transposes";
  case ComplexIndices:
    return "none is needed: a buffer costs less than computing such indices";
  case ReadElsewhere:
    return "move the transpose, slice, gather or broadcast that reads it to before it";
  case OtherReductionAxes:
    return "reduce over the same axes, or write the two as one reduction";
  case OtherScanAxis:
    return "scan along the same axis";
  case OtherSizes:
    return "use that result only at the sizes of the other, or not at all";
  case SharedScan:
    return "keep only elementwise ops beside the scan";
  case SharedScatter:
    return "apply the later ops to the updates, before the scatter";
  case SharedSort:
    return "none within one kernel, since a sort reads its whole row first";
  case SizeFromData:
    return "none, unless the size can follow from the sizes of the inputs";
  case ControlFlow:
    return "move the op into the branch or the loop, or out of it";
  case FewRows:
    return "give the call more rows";
  case TooManyOps:
    return "none is needed: one buffer costs little beside so many ops";
  case UnknownOp:
    return "write that op with the ops that fusec has";
  case StoreInsideMatmul:
  case StencilGainsLittle:
    break;
  case Unknown:
    return "the saved graph does not say; explain the model that it came from";
  }
  return "none is known";
}

} // namespace fusec
