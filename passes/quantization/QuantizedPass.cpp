// Computes on 8-bit integers what a graph writes as floats between dequantising and quantising.
//
//   Before:  %a = arith.mulf (arith.sitofp (arith.subi (arith.extui %x), %zero)), %sa
//            %b = arith.mulf (arith.sitofp %w), %sb
//            %c = fuse.contract "mk,kn->mn" %a, %b
//            %y = arith.fptoui (math.roundeven (arith.divf %c, %sy))
//   After:   %s = fuse.contract "mk,kn->mn" unsigned %x, %w : ... -> tensor<8x32xi32>
//            %t = arith.subi %s, (%zero * the sums of the columns of %w)
//            %y = the level of (arith.sitofp %t) * (%sa * %sb / %sy)
//
// Runs after fuse-simplify, whose composed views it relies on, and before the weights are packed.
// docs/numerics.md says which bits may change.
#include "passes/quantization/QuantizedPass.h"

#include "passes/common/GraphUtils.h"
#include "passes/graph/Simplify.h"
#include "passes/quantization/Dequantized.h"
#include "passes/quantization/RoundTrips.h"
#include "passes/quantization/Rounding.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec::quantization {
namespace {

bool replace(Value old, Value with) {
  if (with)
    old.replaceAllUsesWith(with);
  return static_cast<bool>(with);
}

/// `rewrite` says whether it has changed anything, and so does this.
bool rewriteRoundings(Block &block, function_ref<bool(const Rounding &)> rewrite) {
  bool changed = false;
  for (Operation &op : block)
    if (std::optional<Rounding> rounding = Rounding::endingIn(&op))
      changed |= rewrite(*rounding);
  eraseDeadOps(block);
  return changed;
}

/// Whether `value` comes, through elementwise ops, from a reduction of its own rows.
bool isMadeByRows(Value value) {
  constexpr size_t kMostOps = 128;
  Exprs sizes = sizesOf(value);
  llvm::SetVector<Value> found;
  found.insert(value);
  for (size_t next = 0; next < std::min(found.size(), kMostOps); ++next) {
    Operation *op = found[next].getDefiningOp();
    if (auto reduce = dyn_cast_if_present<ReduceOp>(op))
      if (sizesOf(reduce.getInput()) == sizes &&
          llvm::equal(reduce.getAxes(), std::array{std::ssize(sizes) - 1}))
        return true;
    if (op && (isElementwise(op) || isa<ViewOp>(op)))
      found.insert_range(op->getOperands());
  }
  return false;
}

/// A dynamic quantisation needs the extremes of a whole tensor. Those of each row can come from
/// the kernel that makes the row, such as a layer norm's, and save a pass over memory.
void findExtremesByRows(Block &block) {
  for (ReduceOp reduce : block.getOps<ReduceOp>()) {
    Value input = reduce.getInput();
    Exprs sizes = sizesOf(input);
    if (!llvm::is_contained({Combiner::Max, Combiner::Min}, reduce.getCombiner()) ||
        reduce.getType().getRank() != 0 || sizes.size() < 2 || !isMadeByRows(input))
      continue;
    GraphBuilder b(reduce);
    int64_t last = std::ssize(sizes) - 1;
    Value rows = b.reduce(reduce.getCombiner(), input, last);
    reduce.replaceAllUsesWith(
        b.reduce(reduce.getCombiner(), rows, llvm::to_vector(llvm::seq(last))));
  }
}

bool hasBytes(Block &block) {
  auto isByte = [](Type type) { return getElementTypeOrSelf(type).isInteger(8); };
  return llvm::any_of(block.getArgumentTypes(), isByte) || llvm::any_of(block, [&](Operation &op) {
           return llvm::any_of(op.getResultTypes(), isByte) ||
                  llvm::any_of(op.getOperandTypes(), isByte);
         });
}

struct QuantizedPass : PassWrapper<QuantizedPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(QuantizedPass)

  QuantizedPass() = default;
  QuantizedPass(const QuantizedPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "fuse-quantized"; }
  StringRef getDescription() const override { return "Compute quantised ops on their integers"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<FuseDialect, arith::ArithDialect, math::MathDialect>();
  }

  void runOnOperation() override {
    for (Block *block : blocksOutsideKernels(getOperation()))
      if (hasBytes(*block))
        rewrite(*block);
  }

  void rewrite(Block &block) {
    bool changed = rewriteRoundings(block, [](const Rounding &rounding) {
      return replace(rounding.result(), keepIntegers(rounding)) ||
             replace(rounding.result(), roundBeforeView(rounding));
    });
    ScaledSums sums;
    changed |= deriveIntegerProducts(block, signs, sums);
    DenseMap<Value, Value> roundTrips = findRoundTrips(block);
    changed |= rewriteRoundings(block, [&](const Rounding &rounding) {
      if (Value steps = roundTrips.lookup(rounding.result()))
        return replace(steps, roundToSteps(rounding, sums, fusedMultiplyAdd));
      return replace(rounding.result(), roundCheaply(rounding, sums, fusedMultiplyAdd));
    });
    if (!changed)
      return;
    findExtremesByRows(block);
    shareFlippedLevels(block);
    // Scales and zero points were combined at the sizes of the results, and shrink here.
    simplifyBlock(block);
  }

  Option<Signs> signs{*this, "signs", llvm::cl::desc("The operands that multiply fastest"),
                      llvm::cl::init(Signs::Any),
                      llvm::cl::values(clEnumValN(Signs::Any, "any", "All are alike"),
                                       clEnumValN(Signs::Mixed, "mixed", "One is unsigned"),
                                       clEnumValN(Signs::Equal, "equal", "Both have one sign"))};
  Option<bool> fusedMultiplyAdd{*this, "fused-multiply-add",
                                llvm::cl::desc("The target has a fused multiply-add")};
};

} // namespace

std::unique_ptr<Pass> createQuantizedPass(Signs signs, bool fusedMultiplyAdd) {
  auto pass = std::make_unique<QuantizedPass>();
  pass->signs = signs;
  pass->fusedMultiplyAdd = fusedMultiplyAdd;
  return pass;
}

} // namespace fusec::quantization
