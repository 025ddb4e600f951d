// Lays a matmul's weights out, once, in the panels that its register tiles read.
//
//   Before:  %c = fuse.contract "mk,kn->mn" %a, %w                        %w is [K, N]
//   After:   %p = fuse.kernel "pack_0"(%w)                                %p is [N/16, K, 16]
//            %v = fuse.view %p (k, n) -> (n floordiv 16, k, n mod 16)
//            %c = fuse.contract "mk,kn->mn" %a, %v
//
// The packing is made a kernel here because fusion would otherwise compose the two views away.
#include "dialects/GraphBuilder.h"
#include "passes/GraphUtils.h"
#include "passes/Passes.h"
#include "passes/schedule/Schedule.h"
#include "passes/schedule/TargetPass.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec {
namespace {

/// `weights` is [K, N].
Value pack(GraphBuilder &builder, Value weights, int64_t width, unsigned number) {
  Exprs sizes = sizesOf(weights);
  Expr panels = ceilDiv(sizes[1], width);
  Value padded = weights;
  if (Expr missing = panels * width - sizes[1]; missing != 0)
    padded =
        builder.concat(1, {weights, builder.constant(builder.getZeroAttr(elementTypeOf(weights)),
                                                     {sizes[0], missing})});
  Exprs index = identityIndex(3);
  Value packed =
      builder.view(padded, {panels, sizes[0], width}, {index[1], index[0] * width + index[2]});

  llvm::SetVector<Operation *> ops;
  Value source;
  ops.insert(packed.getDefiningOp());
  for (size_t next = 0; next < ops.size(); ++next) {
    for (Value operand : ops[next]->getOperands()) {
      if (operand.getDefiningOp<ViewOp>() || (operand == padded && padded != weights) ||
          splatValue(operand))
        ops.insert(operand.getDefiningOp());
      else
        source = operand;
    }
  }
  SmallVector<Operation *> sorted = llvm::to_vector(ops);
  llvm::sort(sorted, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return outlineKernel(builder, builder.getLoc(), "pack_" + std::to_string(number), sorted, source,
                       packed)
      .getResult(0);
}

struct PackWeightsPass : TargetPass<PackWeightsPass> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PackWeightsPass)

  StringRef getArgument() const override { return "fuse-pack-weights"; }
  StringRef getDescription() const override { return "Pack the weights of matmuls into panels"; }

  void runFor(const Target &target) {
    unsigned count = 0;
    for (Block *block : blocksOutsideKernels(getOperation())) {
      DenseSet<Operation *> weightsOnly = findWeightsOnlyOps(*block);
      DenseMap<std::pair<Value, unsigned>, Value> packed;
      for (ContractOp contract : block->getOps<ContractOp>()) {
        Value weights = contract.getRhs();
        Equation letters = contract.getLetters();
        if (weightsOnly.contains(contract) || !weightsOnly.contains(weights.getDefiningOp()) ||
            splatValue(weights) || letters.rhs.size() != 2 || letters.result.empty())
          continue;
        // Lanes run along the result's last axis; it must be the weights' own.
        bool transposed = letters.rhs.front() == letters.result.back();
        char column = letters.rhs[transposed ? 0 : 1];
        if (column != letters.result.back() || letters.lhs.contains(column) ||
            letters.result.contains(letters.rhs[transposed ? 1 : 0]))
          continue;

        GraphBuilder builder(contract);
        int64_t width = panelWidth(target, elementTypeOf(weights));
        Value &panels = packed[{weights, letters.rhs.find(column)}];
        if (!panels)
          panels = pack(builder, transposed ? builder.transpose(weights, {1, 0}) : weights, width,
                        count++);
        Expr k = Expr::variable(transposed ? 1 : 0);
        Expr n = Expr::variable(transposed ? 0 : 1);
        contract.getRhsMutable().set(
            builder.view(panels, sizesOf(weights), {floorDiv(n, width), k, mod(n, width)}));
      }
      eraseDeadOps(*block);
    }
  }
};

} // namespace

std::unique_ptr<Pass> createPackWeightsPass(StringRef cpu) { return PackWeightsPass::create(cpu); }

} // namespace fusec
