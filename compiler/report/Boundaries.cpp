#include "compiler/report/Boundaries.h"

#include "llvm/ADT/DenseSet.h"

#include <array>

using namespace mlir;

namespace fusec {
namespace {

struct Remedy {
  /// A part of a reason of fuse-kernels or of the stage lowering.
  llvm::StringRef phrase;
  std::string_view advice;
};

constexpr auto kRemedies = std::to_array<Remedy>({
    {"fusion is switched off", "compile without --no-fuse"},
    {"is switched off", "leave it out of --disable"},
    {"runs once", "none is needed, since no call pays for it"},
    {"stencil kernel could be", "install Halide; `fusec doctor` says how"},
    {"is a kernel already", "none for packing, which pays; if the operand never changes, make it a "
                            "weight or freeze it, and it is packed once"},
    {"at most one matmul",
     "multiply the weights in advance, if only linear ops lie between the two matmuls"},
    {"a matmul works in tiles",
     "none within one kernel; only a reduction between two matmuls can run with them, as a chain"},
    {"must run between",
     "use this value on one side of that op only, or compute it again after it"},
    {"computing it again",
     "storing it is faster; only cheaper ops or fewer uses would change that"},
    {"too many different indices", "read the value through fewer shifts, slices or transposes"},
    {"indices would grow", "none is needed: a buffer costs less than computing such indices"},
    {"is read at other indices",
     "move the transpose, slice, gather or broadcast that reads it to before it"},
    {"runs over other axes", "reduce over the same axes, or write the two as one reduction"},
    {"runs along another axis", "scan along the same axis"},
    {"the kernel's loops cover", "use that result only at the sizes of the other, or not at all"},
    {"a scan shares", "keep only elementwise ops beside the scan"},
    {"scatter shares", "apply the later ops to the updates, before the scatter"},
    {"threads share a scatter", "give the call more rows"},
    {"a kernel holds at most", "none is needed: one buffer costs little beside so many ops"},
    {"cannot be fused", "write that op with the ops that fusec has"},
});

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
  return kernel.getFeedsNext() ? saved + bytesOf(kernel.getResult(0)) * 2 : saved;
}

std::string_view remedyFor(StringRef reason, KernelOp producer) {
  if (producer && producer.getFeedsNext() && !reason.contains("switched off"))
    return "none is needed, since it passes in blocks that stay in the cache";
  for (const Remedy &remedy : kRemedies)
    if (reason.contains(remedy.phrase))
      return remedy.advice;
  return "none is known";
}

} // namespace fusec
