// Lays a matmul's weights out, once, in the panels that its register tiles read.
//
//   Before:  %c = fuse.contract "mk,kn->mn" %a, %w                        %w is [K, N]
//   After:   %p = fuse.kernel "pack_0"(%w)                                %p is [N/16, K, 16]
//            %v = fuse.view %p (k, n) -> (n floordiv 16, k, n mod 16)
//            %c = fuse.contract "mk,kn->mn" %a, %v
//
// For a micro-kernel that takes four depths at once, %p is [N/16, K/4, 16, 4].
//
// The packing is made a kernel here because fusion would otherwise compose the two views away.
#include "dialects/fuse/GraphBuilder.h"
#include "passes/common/GraphUtils.h"
#include "passes/common/Passes.h"
#include "passes/schedule/cpu/Layout.h"
#include "passes/schedule/cpu/MicroKernel.h"
#include "passes/schedule/cpu/PackLevels.h"
#include "passes/schedule/cpu/TargetPass.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec {
namespace {

/// Appends zeros along an axis, up to a multiple of `step`.
Value pad(GraphBuilder &builder, Value tensor, size_t axis, int64_t step) {
  Exprs sizes = sizesOf(tensor);
  sizes[axis] = ceilDiv(sizes[axis], step) * step - sizes[axis];
  if (sizes[axis] == 0)
    return tensor;
  return builder.concat(
      static_cast<int64_t>(axis),
      {tensor, builder.constant(builder.getZeroAttr(elementTypeOf(tensor)), sizes)});
}

/// `weights` is [batch..., K, N].
Value pack(GraphBuilder &builder, Value weights, int64_t width, const MicroKernel &micro,
           unsigned number) {
  int64_t group = micro.depthGroup;
  Exprs sizes = sizesOf(weights);
  Expr columns = sizes.pop_back_val();
  Expr depth = sizes.pop_back_val();
  size_t rank = sizes.size();
  Value deep = pad(builder, weights, rank, micro.depthStep());
  Value padded = pad(builder, deep, rank + 1, width);
  sizes.append({ceilDiv(columns, width),
                ceilDiv(depth, micro.depthStep()) * (micro.depthStep() / group), width});
  Expr k = Expr::variable(rank + 1);
  if (group > 1) {
    sizes.push_back(group);
    k = k * group + Expr::variable(rank + 3);
  }
  Exprs index = identityIndex(rank);
  index.append({k, Expr::variable(rank) * width + Expr::variable(rank + 2)});
  Value packed = builder.view(padded, sizes, index);

  llvm::SetVector<Operation *> ops;
  Value source;
  ops.insert(packed.getDefiningOp());
  for (size_t next = 0; next < ops.size(); ++next) {
    for (Value operand : ops[next]->getOperands()) {
      bool pads = (operand == padded || operand == deep) && operand != weights;
      if (operand.getDefiningOp<ViewOp>() || pads || splatValue(operand))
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

/// The axes of the second operand as batch..., K, N. Empty unless it has one K, and its one N is
/// the result's last axis, along which lanes run.
SmallVector<int64_t> findPanelOrder(const Equation &letters) {
  SmallVector<int64_t> order;
  SmallVector<int64_t> summed;
  SmallVector<int64_t> own;
  for (auto [axis, letter] : llvm::enumerate(letters.rhs)) {
    auto &shared = letters.result.contains(letter) ? order : summed;
    (letters.lhs.contains(letter) ? shared : own).push_back(static_cast<int64_t>(axis));
  }
  if (summed.size() != 1 || own.size() != 1 || letters.rhs[own.front()] != letters.result.back())
    return {};
  order.append({summed.front(), own.front()});
  return order;
}

/// Whether an operand is contiguous along neither K nor N, as a convolution's weights are.
bool isScattered(Value operand, ArrayRef<int64_t> order) {
  auto view = operand.getDefiningOp<ViewOp>();
  if (!view)
    return false;
  Ranges ranges = rangesAround(view).over(sizesOf(view));
  Expr offset = ranges.simplify(linearize(view.getMap().getResults(), sizesOf(view.getSource())));
  constexpr unsigned kShortRun = 4;
  return llvm::all_of(order.take_back(2), [&](int64_t axis) {
    return offset.uses(axis) && strideInLanes(offset, axis, kShortRun, ranges) != Expr(1);
  });
}

/// Whether several blocks of rows are sure to read each panel.
bool hasManyRows(ContractOp contract) {
  constexpr int64_t kManyRows = 768;
  Equation letters = contract.getLetters();
  Expr rows = 1;
  for (auto [letter, size] : llvm::zip_equal(letters.lhs, sizesOf(contract.getLhs())))
    rows = rows * (letters.rhs.contains(letter) ? 1 : size);
  return rangesAround(contract).provesNonNegative(rows - kManyRows);
}

struct PackWeightsPass : TargetPass<PackWeightsPass> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PackWeightsPass)

  StringRef getArgument() const override { return "fuse-pack-weights"; }
  StringRef getDescription() const override { return "Pack the weights of matmuls into panels"; }

  void runFor(const Target &target) {
    unsigned count = 0;
    for (Block *block : blocksOutsideKernels(getOperation())) {
      DenseSet<Operation *> weightsOnly = findWeightsOnlyOps(*block);
      DenseMap<std::tuple<Value, Attribute, int64_t, int64_t>, Value> packed;
      LevelPacker levels(target, count);
      for (ContractOp contract : block->getOps<ContractOp>()) {
        Value weights = contract.getRhs();
        SmallVector<int64_t> order = findPanelOrder(contract.getLetters());
        if (weightsOnly.contains(contract) || splatValue(weights) || order.empty())
          continue;
        if (weightsOnly.contains(weights.getDefiningOp()) && levels.pack(contract, order))
          continue;
        // What changes is packed in each call, if that beats each task packing it again.
        if (!weightsOnly.contains(weights.getDefiningOp()) && !isFrozen(weights) &&
            !isScattered(weights, order) && !hasManyRows(contract))
          continue;
        GraphBuilder builder(contract);
        MicroKernel micro = selectMicroKernel(target, contract);
        int64_t width = micro.tileFor(sizesOf(weights)[order.back()]).vectors * micro.lanes;
        int64_t group = micro.depthGroup;
        Value &panels =
            packed[{weights, builder.getDenseI64ArrayAttr(order), width, micro.depthStep()}];
        if (!panels)
          panels = pack(builder, builder.transpose(weights, order), width, micro, count++);
        Exprs index =
            llvm::map_to_vector<4>(order, [](int64_t axis) { return Expr::variable(axis); });
        Expr n = index.pop_back_val();
        Expr k = index.pop_back_val();
        index.append({floorDiv(n, width), floorDiv(k, group), mod(n, width)});
        if (group > 1)
          index.push_back(mod(k, group));
        contract.getRhsMutable().set(builder.view(panels, sizesOf(weights), index));
      }
      eraseDeadOps(*block);
    }
  }
};

} // namespace

std::unique_ptr<Pass> createPackWeightsPass(StringRef cpu) { return PackWeightsPass::create(cpu); }

} // namespace fusec
