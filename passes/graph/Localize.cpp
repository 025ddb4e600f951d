// Gives each branch and loop its own copy of the work on weights that it uses, and of the cheap ops
// that only make a tensor larger.
//
//   Before:  %w = arith.mulf (arith.sitofp %levels), %scales
//            fuse.loop { fuse.contract %h, %w }
//   After:   fuse.loop { %w = arith.mulf (arith.sitofp %levels), %scales    fuse.contract %h, %w }
//
// The passes that follow work on one block at a time, and so treat a region's weights like any
// others. fuse-hoist-kernels then takes out whatever they have made to prepare them.
#include "passes/common/GraphUtils.h"
#include "passes/common/Regions.h"
#include "passes/graph/RegionPasses.h"

using namespace mlir;

namespace fusec {
namespace {

/// The cheap ops that read less than they give, such as a widening, or a mask made of iotas.
DenseSet<Operation *> findWideningOps(func::FuncOp function, const Ranges &ranges) {
  auto bytesOf = [&](Value value) {
    return ranges.typical(product(sizesOf(value))) * byteWidthOf(elementTypeOf(value));
  };
  DenseSet<Operation *> found;
  DenseMap<Value, double> bytesRead;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    bool isCheap = isElementwise(op) && isa<arith::ArithDialect>(op->getDialect()) &&
                   op->getNumResults() == 1 && !isIntegerDivision(op);
    if (!isCheap && !isFreeOp(op))
      return;
    double read = 0;
    for (Value operand : op->getOperands())
      read += bytesRead.contains(operand) ? bytesRead.at(operand) : bytesOf(operand);
    if (read < bytesOf(op->getResult(0))) {
      found.insert(op);
      bytesRead[op->getResult(0)] = read;
    }
  });
  return found;
}

struct LocalizePass : PassWrapper<LocalizePass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LocalizePass)

  StringRef getArgument() const override { return "fuse-localize"; }
  StringRef getDescription() const override {
    return "Copy the work on weights into the branches and loops that use it";
  }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (controlledBlocks(function).empty())
      return;
    Ranges ranges = rangesAround(function);
    DenseSet<Operation *> weightsOnly = findAllWeightsOnlyOps(function);
    DenseSet<Operation *> widening = findWideningOps(function, ranges);
    // What may fault could not leave the region again.
    copyIntoRegions(function, [&](Operation *op) {
      return isFreeOp(op) || widening.contains(op) ||
             (weightsOnly.contains(op) && !mayFault(op, ranges));
    });
  }
};

} // namespace

std::unique_ptr<Pass> createLocalizePass() { return std::make_unique<LocalizePass>(); }

} // namespace fusec
