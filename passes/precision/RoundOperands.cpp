// Rounds the operands of f32 matmuls, convolutions, attention and recurrent layers to bf16. The
// sums stay f32.
//
//   Before:  %c = fuse.contract "mk,kn->mn" %a, %w
//   After:   %r = arith.extf (arith.truncf %a : bf16) : f32            and likewise %s from %w
//            %c = fuse.contract "mk,kn->mn" %r, %s
//
// This changes the model, so it runs first, and the same for every target. `verify` then holds the
// code to the rounded model, and fuse-narrow-operands drops the widenings where that pays.
#include "passes/common/GraphUtils.h"
#include "passes/precision/Bf16.h"

using namespace mlir;

namespace fusec {
namespace {

bool isComposite(Operation *op, StringRef name) {
  auto composite = dyn_cast<CompositeOp>(op);
  return composite && composite.getCallee() == name;
}

/// Tells data from the numbers that 8 bits of precision would wreck: positions, the tables that are
/// computed from them for a resize or a Fourier transform, and the levels of a quantised tensor.
class ExactnessFinder {
public:
  explicit ExactnessFinder(Operation *op) : ranges(rangesAround(op)) {}

  /// Whether a tensor comes from integers, and from no floats but those that scale or shift them.
  bool isExact(Value tensor, unsigned depth = 0) {
    // Formulas of positions are short, and a residual stream is as long as the model.
    constexpr unsigned kMaxDepth = 24;
    if (auto found = known.find(tensor); found != known.end())
      return found->second;
    Operation *op = tensor.getDefiningOp();
    bool answer = op && depth < kMaxDepth && givesExact(op, depth + 1);
    return known[tensor] = answer;
  }

private:
  bool givesExact(Operation *op, unsigned depth) {
    if (isa<arith::SIToFPOp, arith::UIToFPOp>(op) || isComposite(op, "dequantize"))
      return true;
    if (isa<ViewOp, GatherOp>(op) || isComposite(op, "pad"))
      return op->getNumOperands() > 0 && isExact(op->getOperand(0), depth);
    if (!isElementwise(op) && !isa<ConcatOp>(op))
      return false;
    bool hasExact =
        isa<arith::SelectOp>(op) && splatValue(op->getOperand(1)) && splatValue(op->getOperand(2));
    for (Value operand : op->getOperands()) {
      if (!isa<FloatType>(elementTypeOf(operand)) || splatValue(operand))
        continue;
      if (isExact(operand, depth))
        hasExact = true;
      else if (!repeats(operand))
        return false;
    }
    return hasExact;
  }

  /// Whether a tensor is a view of a smaller one.
  bool repeats(Value tensor) const {
    Value source = tensor;
    while (auto view = source.getDefiningOp<ViewOp>())
      source = view.getSource();
    return hasSizes(source.getType()) && hasSizes(tensor.getType()) &&
           ranges.typical(product(sizesOf(source))) < ranges.typical(product(sizesOf(tensor)));
  }

  Ranges ranges;
  DenseMap<Value, bool> known;
};

/// The operands that `op` multiplies, if it is a matmul of any kind.
MutableArrayRef<OpOperand> factorsOf(Operation *op) {
  MutableArrayRef<OpOperand> operands = op->getOpOperands();
  if (isa<ContractOp>(op))
    return operands;
  if (isComposite(op, "attention") || isComposite(op, "lstm") || isComposite(op, "gru") ||
      isComposite(op, "rnn"))
    return operands.take_front(3);
  if (isComposite(op, "conv") || isComposite(op, "conv_transpose"))
    return operands.take_front(2);
  return {};
}

/// With one channel for each filter, a convolution is depthwise, which is no matmul, or it is a
/// bank of filters over a raw signal, such as a short-time Fourier transform.
bool isFilterBank(Operation *op) {
  if (!isComposite(op, "conv") || op->getNumOperands() < 2)
    return false;
  Exprs weights = sizesOf(op->getOperand(1));
  return weights.size() > 1 && weights[1] == 1;
}

struct RoundOperandsPass : PassWrapper<RoundOperandsPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(RoundOperandsPass)

  StringRef getArgument() const override { return "fuse-round-operands"; }
  StringRef getDescription() const override { return "Round the operands of matmuls to bf16"; }

  void runOnOperation() override {
    for (Block *block : blocksOutsideKernels(getOperation()))
      for (Operation &op : *block)
        roundOperandsToBf16(&op);
  }
};

} // namespace

bool wouldRoundOperands(Operation *op) {
  MutableArrayRef<OpOperand> factors = factorsOf(op);
  if (factors.empty() || !llvm::all_of(op->getOperandTypes(), hasSizes) ||
      !elementTypeOf(factors.front().get()).isF32() || isFilterBank(op))
    return false;
  if (auto contract = dyn_cast<ContractOp>(op); contract && hasBf16Operands(contract))
    return false;
  ExactnessFinder finder(op);
  return llvm::none_of(factors, [&](OpOperand &factor) { return finder.isExact(factor.get()); });
}

void roundOperandsToBf16(Operation *op) {
  if (!wouldRoundOperands(op))
    return;
  GraphBuilder builder(op);
  for (OpOperand &factor : factorsOf(op)) {
    if (!elementTypeOf(factor.get()).isF32())
      continue;
    // If this one is bf16, attention rounds its weights, and a recurrent layer its state.
    if (factor.getOperandNumber() == 2)
      factor.set(narrowToBf16(builder, factor.get()));
    else if (!isWidenedBf16(factor.get()))
      factor.set(builder.widen(builder.convert(factor.get(), builder.getBF16Type())));
  }
}

std::unique_ptr<Pass> createRoundOperandsPass() { return std::make_unique<RoundOperandsPass>(); }

} // namespace fusec
