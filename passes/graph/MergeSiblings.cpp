// Merges matmuls that multiply one input by different weights, as attention's three projections do.
//
//   Before:  %q = fuse.contract "mk,kn->mn" %x, %wq        and then  + %bq
//            %k = fuse.contract "mk,kn->mn" %x, %wk        and then  + %bk
//   After:   %w = fuse.concat 1 %wq, %wk
//            %y = fuse.contract "mk,kn->mn" %x, %w         and then  + fuse.concat 0 %bq, %bk
//            %q = fuse.view %y (i, j) -> (i, j)
//            %k = fuse.view %y (i, j) -> (i, j + 384)
//
// The input is then quantised and packed once, and threads share one long row of tasks. The concats
// are part of the packing, which runs once.
//
// Runs after fuse-simplify, which makes equal inputs one value, and before the passes that find
// quantised matmuls.
#include "passes/graph/MergeSiblings.h"

#include "passes/common/GraphUtils.h"
#include "passes/common/Regions.h"
#include "passes/graph/JoinColumns.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec {
namespace {

/// Convolutions have more axes, and read their windows fastest from a tensor of their own. Heads
/// have more too, and a sibling with a single head must end where those with several do.
constexpr size_t kMostAxes = 3;

bool isRearrangement(Operation *op) {
  auto view = dyn_cast<ViewOp>(op);
  return view && product(sizesOf(view)) == product(sizesOf(view.getSource()));
}

/// Whether fusion would put ops that read `value` in its kernel, and so save a pass over it.
bool hasEpilogue(Value value) {
  // What keeps a value in memory, or takes its ops to a kernel of rows or to a scatter.
  bool isStored = false;
  bool isTaken = false;
  bool onlyScales = true;
  // Each with whether an elementwise op lies on the way to it.
  llvm::SetVector<llvm::PointerIntPair<Value, 1, bool>> reached;
  reached.insert({value, false});
  for (size_t next = 0; next < reached.size(); ++next) {
    auto [current, isComputed] = reached[next];
    for (Operation *user : current.getUsers()) {
      if (isRearrangement(user)) {
        reached.insert({user->getResult(0), isComputed});
      } else if (isElementwise(user)) {
        reached.insert({user->getResult(0), true});
        onlyScales &= !isComputed && user->getNumOperands() == 2 &&
                      llvm::any_of(user->getOperands(), splatValue);
      } else {
        isStored |= !isComputed;
        isTaken |= isa<ReduceOp, ScatterOp>(user);
        // The next matmul can take one op as a prologue.
        onlyScales &= isa<ContractOp>(user);
      }
    }
  }
  return !isStored && !isTaken && !onlyScales;
}

/// Whether the caller gets the value, which would then be copied out of the merged one.
bool isReturned(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return user->hasTrait<OpTrait::IsTerminator>() ||
           (isRearrangement(user) && isReturned(user->getResult(0)));
  });
}

/// A matmul, and its result after the scales and the bias.
struct Sibling {
  ContractOp matmul;
  Value end;

  Expr width() const { return sizesOf(end).back(); }
};

class Merger {
public:
  explicit Merger(Block &block) : block(block), weightsOnly(findWeightsOnlyOps(block)) {
    unsigned stretch = 1;
    for (Operation &op : block) {
      stretch += isControl(&op) ? 1 : 0;
      stretchOf[&op] = stretch;
    }
  }

  void run() {
    // Only neighbours merge: a result that is needed much later would leave the cache meanwhile.
    SmallVector<SmallVector<ContractOp>> runs;
    for (ContractOp matmul : block.getOps<ContractOp>()) {
      if (weightsOnly.contains(matmul))
        continue;
      if (runs.empty() || runs.back().front().getLhs() != matmul.getLhs() ||
          stretchOf.at(runs.back().front()) != stretchOf.at(matmul))
        runs.emplace_back();
      runs.back().push_back(matmul);
    }
    llvm::erase_if(runs, [](ArrayRef<ContractOp> run) { return run.size() == 1; });
    // Found before any merge, whose trials leave dead users behind.
    auto candidates = llvm::map_to_vector(runs, [&](auto &run) { return findCandidates(run); });
    for (SmallVector<Sibling> &siblings : candidates)
      mergeAlike(siblings);
    if (!runs.empty())
      eraseDeadOps(block);
  }

private:
  SmallVector<Sibling> findCandidates(ArrayRef<ContractOp> run) const {
    SmallVector<Sibling> found;
    for (ContractOp matmul : run) {
      if (!hasOwnWeights(matmul))
        continue;
      Value end = followColumns(matmul);
      if (!hasEpilogue(end) && !isReturned(end))
        found.push_back({matmul, end});
    }
    return found;
  }

  bool isWeight(Value value) const {
    return isFrozen(value) || weightsOnly.contains(value.getDefiningOp());
  }

  bool hasOwnWeights(ContractOp matmul) const {
    Equation letters = matmul.getLetters();
    if (letters.result.empty() || letters.result.size() > kMostAxes ||
        letters.lhs.contains(letters.result.back()) || !isWeight(matmul.getRhs()) ||
        splatValue(matmul.getRhs()))
      return false;
    // Another matmul would keep a second copy.
    return llvm::count_if(matmul.getRhs().getUsers(), llvm::IsaPred<ContractOp>) == 1;
  }

  /// Whether `value` is much smaller than the tensor that it is applied to, as a bias is.
  bool isSmall(Value value, unsigned depth = 0) const {
    constexpr unsigned kMostDepth = 3;
    Operation *op = value.getDefiningOp();
    if (isWeight(value) || (isa_and_present<ViewOp>(op) && !isRearrangement(op)))
      return true;
    return op && isElementwise(op) && depth < kMostDepth &&
           llvm::all_of(op->getOperands(), [&](Value part) { return isSmall(part, depth + 1); });
  }

  /// Follows the ops that one column of the result goes through alone.
  Value followColumns(Value value) const {
    while (value.hasOneUse()) {
      Operation *user = *value.user_begin();
      if (stretchOf.lookup(user) != stretchOf.lookup(value.getDefiningOp()))
        break;
      auto view = dyn_cast<ViewOp>(user);
      bool keepsColumns =
          view && isRearrangement(view) && !sizesOf(view).empty() &&
          sizesOf(view).size() <= kMostAxes && sizesOf(view).back() == sizesOf(value).back() &&
          view.getMap().getResults().back() == Expr::variable(view.getType().getRank() - 1);
      // Later passes look for an 8-bit result as it is written, with one scale.
      bool keepsWidth = isElementwise(user) && user->getNumResults() == 1 &&
                        !isa<arith::FPToSIOp, arith::FPToUIOp, arith::TruncIOp>(user) &&
                        llvm::all_of(user->getOperands(), [&](Value operand) {
                          return operand == value || isSmall(operand);
                        });
      if (!keepsColumns && !keepsWidth)
        break;
      value = user->getResult(0);
    }
    return value;
  }

  Value join(ArrayRef<Sibling> siblings) const {
    auto ends = llvm::map_to_vector(siblings, [](const Sibling &sibling) { return sibling.end; });
    return ColumnJoiner(siblings.front().matmul,
                        llvm::map_to_vector<4>(siblings, std::mem_fn(&Sibling::width)), weightsOnly)
        .join(ends, sizesOf(ends.front()).size() - 1);
  }

  void mergeAlike(SmallVector<Sibling> open) {
    // Each trial joins the whole group again.
    constexpr size_t kMostMerged = 8;
    while (open.size() > 1) {
      SmallVector<Sibling> group = {open.front()};
      SmallVector<Sibling> rest;
      Value whole;
      for (const Sibling &next : llvm::drop_begin(open)) {
        group.push_back(next);
        if (Value wider = group.size() <= kMostMerged ? join(group) : nullptr)
          whole = wider;
        else
          rest.push_back(group.pop_back_val());
      }
      if (whole)
        replace(group, whole);
      open = std::move(rest);
    }
  }

  static void replace(ArrayRef<Sibling> group, Value whole) {
    GraphBuilder builder(group.front().matmul);
    Expr start;
    for (Sibling sibling : group) {
      builder.setLoc(sibling.end.getLoc());
      sibling.end.replaceAllUsesWith(
          builder.slice(whole, std::ssize(sizesOf(whole)) - 1, start, sibling.width()));
      start = start + sibling.width();
    }
  }

  Block &block;
  DenseSet<Operation *> weightsOnly;
  /// Numbers the runs of ops between control ops. Ops move up to the first sibling, and must not
  /// pass the op that binds their symbols.
  DenseMap<Operation *, unsigned> stretchOf;
};

struct MergeSiblingsPass : PassWrapper<MergeSiblingsPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(MergeSiblingsPass)

  StringRef getArgument() const override { return "fuse-merge-siblings"; }
  StringRef getDescription() const override {
    return "Merge the matmuls of one input with several weights";
  }

  void runOnOperation() override {
    for (Block *block : blocksOutsideKernels(getOperation()))
      if (llvm::hasNItemsOrMore(block->getOps<ContractOp>(), 2))
        Merger(*block).run();
  }
};

} // namespace

std::unique_ptr<Pass> createMergeSiblingsPass() { return std::make_unique<MergeSiblingsPass>(); }

} // namespace fusec
