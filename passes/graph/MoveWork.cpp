// Moves work to where it runs least often: out of loops, and into branches.
//
//   Before:  %e = math.exp %x
//            fuse.loop { %k = fuse.contract %memory, %w    fuse.if %flag { arith.addf %k, %e } }
//   After:   %e = math.exp %x
//            %k = fuse.contract %memory, %w
//            fuse.loop { fuse.if %flag { arith.addf %k, %e } }
//
// Without the loop, %e and %k would move into the branch. BatchSteps.h and GrowState.h have two
// more ways to take work out of a loop.
//
// Runs after fuse-simplify, which turns gathers by a counter into views, and before fusion, which
// would put what never changes in one kernel with what does.
#include "passes/common/Regions.h"
#include "passes/common/Symbols.h"
#include "passes/graph/BatchSteps.h"
#include "passes/graph/FoldControl.h"
#include "passes/graph/GrowState.h"
#include "passes/graph/RegionPasses.h"
#include "passes/graph/Simplify.h"

using namespace mlir;

namespace fusec {
namespace {

bool takesAStep(LoopOp loop, const Ranges &ranges) {
  return ranges.provesNonNegative(loop.getLimit().value_or(1) - 1) &&
         (!loop.getCondition() || decideFlag(loop.getCondition(), ranges) == true);
}

/// The symbols' bounds, with the values that requirements before `op` in its block fix.
Ranges rangesAfterRequirements(Operation *op) {
  std::vector<SymbolBounds> symbols;
  if (auto declared = op->getParentOfType<func::FuncOp>()->getAttrOfType<SymbolsAttr>(kSymbolsAttr))
    symbols = declared.getSymbols();
  for (auto require : op->getBlock()->getOps<RequireOp>()) {
    const Condition &condition = require.getCondition().getValue();
    std::optional<StringRef> name = condition.lhs.asSymbol();
    std::optional<int64_t> value = condition.rhs.asConstant();
    if (condition.relation != Condition::Relation::Equal || !name || !value || *value < 0 ||
        !require->isBeforeInBlock(op))
      continue;
    llvm::erase_if(symbols, [&](const SymbolBounds &symbol) { return symbol.name == *name; });
    symbols.push_back({name->str(), *value, value});
  }
  return Ranges(symbols);
}

/// The branch, of an op in the same block, that has all the uses of `op`. Or null.
Block *onlyBranchUsing(Operation *op) {
  Region *only = nullptr;
  for (Operation *user : op->getUsers()) {
    Operation *around = op->getBlock()->findAncestorOpInBlock(*user);
    if (around == user || !isa<IfOp>(around))
      return nullptr;
    Region *branch =
        &around->getRegion(around->getRegion(0).isAncestor(user->getParentRegion()) ? 0 : 1);
    if (only && only != branch)
      return nullptr;
    only = branch;
  }
  return only ? &only->front() : nullptr;
}

void sinkIntoBranches(Block &block) {
  if (block.getOps<IfOp>().empty())
    return;
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (Block *branch = isMemoryEffectFree(&op) ? onlyBranchUsing(&op) : nullptr)
      op.moveBefore(branch, branch->begin());
}

struct MoveWorkPass : PassWrapper<MoveWorkPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(MoveWorkPass)

  StringRef getArgument() const override { return "fuse-move-work"; }
  StringRef getDescription() const override { return "Move work out of loops and into branches"; }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (controlledBlocks(function).empty())
      return;
    function.walk(growStateInPlace);
    simplifyFunction(function);
    Ranges ranges = rangesAround(function);
    function.walk([&](LoopOp loop) {
      hoistInvariants(loop, ranges);
      batchSteps(loop, ranges);
    });
    simplifyFunction(function);
    sinkIntoBranches(function.front());
    SmallVector<Block *> blocks = controlledBlocks(function);
    for (Block *block : llvm::reverse(blocks))
      sinkIntoBranches(*block);
  }
};

} // namespace

void hoistInvariants(LoopOp loop, const Ranges &ranges) {
  Block &body = *loop.getBody();
  llvm::StringSet<> varying = symbolsBoundWithin(loop);
  bool isReached = takesAStep(loop, ranges);
  Ranges before = rangesAfterRequirements(loop);
  for (Operation &op : llvm::make_early_inc_range(body.without_terminator())) {
    auto require = dyn_cast<RequireOp>(op);
    // What follows never runs, and need not be valid.
    if (require && ranges.proves(require.getCondition().getValue().negated()))
      return;
    bool isInvariant =
        (require || isMemoryEffectFree(&op)) &&
        llvm::none_of(op.getOperands(),
                      [&](Value input) { return input.getParentBlock() == &body; }) &&
        !usesAny(&op, varying);
    if (isInvariant &&
        (isReached || (!require && needsNoGuard(&op, before) && !mayFault(&op, ranges))))
      op.moveBefore(loop);
    else
      isReached &= isMemoryEffectFree(&op);
  }
}

std::unique_ptr<Pass> createMoveWorkPass() { return std::make_unique<MoveWorkPass>(); }

} // namespace fusec
