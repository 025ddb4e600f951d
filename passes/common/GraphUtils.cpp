#include "passes/common/GraphUtils.h"

#include "dialects/fuse/HostOps.h"
#include "passes/common/Regions.h"
#include "passes/common/Symbols.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace fusec {

DenseSet<Operation *> findWeightsOnlyOps(Block &block) {
  DenseSet<Operation *> found;
  // A host runs every kernel in every call.
  if (!block.getOps<LeaveOp>().empty())
    return found;
  for (Operation &op : block)
    if (usesWeightsOnly(&op, found))
      found.insert(&op);
  return found;
}

SmallVector<Block *> blocksOutsideKernels(func::FuncOp function) {
  SmallVector<Block *> blocks;
  function->walk([&](Block *block) {
    if (!isa<KernelOp, ChainOp>(block->getParentOp()) && block->mightHaveTerminator())
      blocks.push_back(block);
  });
  return blocks;
}

std::optional<Expr> indexExprOf(Value index) {
  if (auto iota = index.getDefiningOp<IotaOp>())
    return iota.getExpr();
  auto constant = dyn_cast_or_null<IntegerAttr>(splatValue(index));
  return constant ? std::optional<Expr>(constant.getInt()) : std::nullopt;
}

std::optional<Expr> indexWithin(Value index, const Expr &size, const Ranges &symbols) {
  std::optional<Expr> expr = indexExprOf(index);
  return expr && symbols.over(sizesOf(index)).provesWithin(*expr, size) ? expr : std::nullopt;
}

Type accumulatorType(Type element) {
  return element.isF16() || element.isBF16() ? Float32Type::get(element.getContext()) : element;
}

bool isIntegerDivision(Operation *op) {
  return isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp, arith::FloorDivSIOp,
             arith::CeilDivSIOp, arith::CeilDivUIOp>(op);
}

bool mayDivideByZero(Operation *op) {
  if (!isIntegerDivision(op))
    return false;
  auto divisor = dyn_cast_or_null<IntegerAttr>(splatValue(op->getOperand(1)));
  return !divisor || divisor.getValue().isZero();
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if ((op.getNumRegions() == 0 || isa<KernelOp, ChainOp>(op)) && isOpTriviallyDead(&op))
      op.erase();
}

void fixSymbol(func::FuncOp function, StringRef name, int64_t value) {
  replaceSymbols(function, {{name, value}});
}

KernelOp outlineKernel(OpBuilder &builder, Location location, StringRef label,
                       ArrayRef<Operation *> ops, ValueRange inputs, ValueRange outputs) {
  auto kernel = KernelOp::create(builder, location, outputs.getTypes(), label, inputs,
                                 /*boundaries=*/nullptr, /*reasons=*/nullptr, /*variants=*/nullptr);
  Block &body = kernel.getRegion().emplaceBlock();
  IRMapping inside;
  for (Value input : inputs)
    inside.map(input, body.addArgument(input.getType(), input.getLoc()));
  OpBuilder bodyBuilder = OpBuilder::atBlockEnd(&body);
  for (Operation *op : ops)
    bodyBuilder.clone(*op, inside);
  YieldOp::create(bodyBuilder, location, llvm::map_to_vector(outputs, [&](Value output) {
                    return inside.lookup(output);
                  }));
  return kernel;
}

void forEachExprIn(Operation *op, function_ref<void(const Expr &)> visit) {
  for (Type type : op->getResultTypes())
    if (hasSizes(type))
      llvm::for_each(sizesOf(type), visit);
  if (auto view = dyn_cast<ViewOp>(op))
    llvm::for_each(view.getMap().getResults(), visit);
  if (auto iota = dyn_cast<IotaOp>(op))
    visit(iota.getExpr());
  if (auto loop = dyn_cast<LoopOp>(op); loop && loop.getLimit())
    visit(*loop.getLimit());
  if (auto require = dyn_cast<RequireOp>(op)) {
    visit(require.getCondition().getValue().lhs);
    visit(require.getCondition().getValue().rhs);
  }
}

} // namespace fusec
