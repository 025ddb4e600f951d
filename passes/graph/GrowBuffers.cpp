// Appends to a loop's state in place, where it is not known how much the steps will add.
//
//   Before:  fuse.loop (%first) { ^bb0(%list: [k]): fuse.yield (fuse.concat 0 %list, %new: [m]) }
//   After:   fuse.loop ([k, 0], %first) { ^bb0(%length: [k, 0], %buffer: [room]):
//              %enough = fuse.loop to (1 if k + m > room, else 0) (%buffer) { ..twice as long.. }
//              fuse.yield [k + m, 0], (fuse.scatter %enough[k + i], %new) }
//
// The state becomes a view of the buffer's start, and an empty tensor carries its length. The
// concats may stand in branches and inner loops. The room grows in a loop rather than a branch,
// since that needs no kernel to compute a flag.
//
// Runs after fuse-move-work, which does better where every step adds the same.
#include "passes/common/Regions.h"
#include "passes/common/Symbols.h"
#include "passes/graph/RegionPasses.h"
#include "passes/graph/Simplify.h"

using namespace mlir;

namespace fusec {
namespace {

Exprs withSize(Exprs sizes, int64_t axis, const Expr &size) {
  sizes[axis] = size;
  return sizes;
}

OpOperand &yieldedBy(Region &region, unsigned number) {
  return region.front().getTerminator()->getOpOperand(number);
}

OpOperand &nextOf(LoopOp loop, unsigned number) {
  return yieldedBy(loop.getRegion(), number + (loop.getCondition() ? 1 : 0));
}

/// One state of a loop, and the values between it and its next one.
class Grower {
public:
  Grower(BlockArgument state, int64_t axis) : state(state), axis(axis) {}

  bool applies(LoopOp loop) {
    verdicts[state] = true;
    return extendsState(nextOf(loop, state.getArgNumber()).get()) && hasConcat;
  }

  /// Gives the loop that takes its place.
  LoopOp rewrite(LoopOp loop) {
    return rewriteLoop(loop, state.getArgNumber(), loop.getInitial()[state.getArgNumber()]);
  }

private:
  /// Whether `value` starts with the state, on every path.
  bool extendsState(Value value) {
    if (auto known = verdicts.find(value); known != verdicts.end())
      return known->second;
    auto result = dyn_cast<OpResult>(value);
    Exprs sizes = sizesOf(value);
    bool verdict = result && sizes.size() == sizesOf(state).size() &&
                   withSize(sizes, axis, 0) == withSize(sizesOf(state), axis, 0) &&
                   passesState(result.getOwner(), result.getResultNumber());
    return verdicts[value] = verdict;
  }

  bool passesState(Operation *op, unsigned number) {
    if (auto concat = dyn_cast<ConcatOp>(op)) {
      hasConcat = true;
      return std::cmp_equal(concat.getAxis(), axis) && concat.getInputs().size() > 1 &&
             extendsState(concat.getInputs().front());
    }
    if (isa<IfOp>(op))
      return llvm::all_of(op->getRegions(), [&](Region &branch) {
        return extendsState(yieldedBy(branch, number).get());
      });
    auto loop = dyn_cast<LoopOp>(op);
    if (!loop || number >= loop.getInitial().size() || !extendsState(loop.getInitial()[number]))
      return false;
    verdicts[loop.getBody()->getArgument(number)] = true;
    return extendsState(nextOf(loop, number).get());
  }

  /// Rewrites the op that makes the operand, unless that is done.
  Value bufferOf(OpOperand &use) {
    if (!buffers.contains(use.get())) {
      auto result = cast<OpResult>(use.get());
      unsigned number = result.getResultNumber();
      if (auto concat = dyn_cast<ConcatOp>(result.getOwner()))
        rewriteConcat(concat);
      else if (auto branch = dyn_cast<IfOp>(result.getOwner()))
        rewriteIf(branch, number);
      else if (auto loop = cast<LoopOp>(result.getOwner()))
        rewriteLoop(loop, number, bufferOf(loop.getInitialMutable()[number]));
    }
    return buffers.at(use.get());
  }

  void replaceByView(GraphBuilder &builder, Value value, Value buffer) {
    Exprs sizes = sizesOf(value);
    Value view = builder.view(buffer, sizes, identityIndex(sizes.size()));
    value.replaceAllUsesWith(view);
    buffers[view] = buffer;
  }

  Type lengthType(Value value) {
    return tensorType({sizesOf(value)[axis], 0}, elementTypeOf(value));
  }

  void keepOnlyLength(OpOperand &use) {
    GraphBuilder builder(use.getOwner());
    Type type = lengthType(use.get());
    use.set(builder.constant(builder.getZeroAttr(getElementTypeOrSelf(type)), sizesOf(type)));
  }

  /// The type of a buffer whose room `op` binds.
  Type bindRoom(Operation *op) {
    OpBuilder builder(op);
    Expr room = declareSymbol(builder, {.name = "room"});
    SmallVector<Attribute> binds;
    if (auto earlier = op->getAttrOfType<ArrayAttr>("binds"))
      llvm::append_range(binds, earlier);
    binds.push_back(builder.getStringAttr(*room.asSymbol()));
    op->setAttr("binds", builder.getArrayAttr(binds));
    return tensorType(withSize(sizes, axis, room), element);
  }

  Value withRoomFor(GraphBuilder &builder, Value buffer, const Expr &length) {
    Expr steps = min(max(length - sizesOf(buffer)[axis], 0), 1);
    LoopOp loop = createLoop(builder, steps, buffer, [&](const Expr &, ValueRange carried) {
      return SmallVector<Value>(carried);
    });
    Value old = loop.getBody()->getArgument(0);
    old.setType(bindRoom(loop));
    loop.getResult(0).setType(cast<RankedTensorType>(bindRoom(loop)));
    GraphBuilder inside(loop.getBody()->getTerminator());
    Value spare = inside.constant(inside.getZeroAttr(element), withSize(sizes, axis, length));
    nextOf(loop, 0).set(inside.concat(axis, {old, spare}));
    return loop.getResult(0);
  }

  void rewriteConcat(ConcatOp concat) {
    Value buffer = bufferOf(concat->getOpOperand(0));
    GraphBuilder builder(concat);
    Value fresh = builder.concat(axis, concat.getInputs().drop_front());
    Exprs index = identityIndex(sizes.size());
    index[axis] = index[axis] + sizesOf(concat.getInputs().front())[axis];
    auto indices = llvm::map_to_vector(
        index, [&](const Expr &place) { return builder.iota(sizesOf(fresh), place); });
    buffer = withRoomFor(builder, buffer, sizesOf(concat)[axis]);
    replaceByView(builder, concat, builder.scatter(buffer, indices, fresh, /*wrap=*/false));
    concat.erase();
  }

  void rewriteIf(IfOp branch, unsigned number) {
    for (Region &region : branch->getRegions()) {
      Value buffer = bufferOf(yieldedBy(region, number));
      keepOnlyLength(yieldedBy(region, number));
      Operation *yield = region.front().getTerminator();
      yield->insertOperands(yield->getNumOperands(), buffer);
    }
    SmallVector<Type> types(branch.getResultTypes());
    types[number] = lengthType(branch.getResult(number));
    types.push_back(bindRoom(branch));
    GraphBuilder builder(branch);
    auto rebuilt = IfOp::create(builder, types, branch.getCondition(), branch.getBinds());
    rebuilt.getThenRegion().takeBody(branch.getThenRegion());
    rebuilt.getElseRegion().takeBody(branch.getElseRegion());
    replaceByView(builder, branch.getResult(number), rebuilt.getResults().back());
    branch->replaceAllUsesWith(rebuilt.getResults().drop_back());
    branch.erase();
  }

  LoopOp rewriteLoop(LoopOp loop, unsigned number, Value first) {
    Block *body = loop.getBody();
    size_t carried = loop.getInitial().size();
    BlockArgument list = body->getArgument(number);
    GraphBuilder inside(loop.getLoc(), body, body->begin());
    replaceByView(inside, list, body->addArgument(bindRoom(loop), list.getLoc()));
    list.setType(lengthType(list));
    Value next = bufferOf(nextOf(loop, number));
    keepOnlyLength(nextOf(loop, number));
    body->getTerminator()->insertOperands(carried + (loop.getCondition() ? 1 : 0), next);

    keepOnlyLength(loop.getInitialMutable()[number]);
    SmallVector<Value> initial(loop.getInitial());
    initial.push_back(first);
    SmallVector<Type> types(loop.getResultTypes());
    types[number] = lengthType(loop.getResult(number));
    types.insert(types.begin() + carried, bindRoom(loop));
    LoopOp rebuilt = rebuildLoop(loop, types, initial);
    GraphBuilder after(loop);
    replaceByView(after, loop.getResult(number), rebuilt.getResult(carried));
    SmallVector<Value> results(rebuilt.getResults());
    results.erase(results.begin() + carried);
    loop->replaceAllUsesWith(results);
    loop.erase();
    return rebuilt;
  }

  BlockArgument state;
  int64_t axis;
  Exprs sizes = sizesOf(state);
  Type element = elementTypeOf(state);
  bool hasConcat = false;
  DenseMap<Value, bool> verdicts;
  /// For each view that has taken the place of a value.
  DenseMap<Value, Value> buffers;
};

LoopOp growStates(LoopOp loop) {
  // One step copies once in any case.
  if (loop.getLimit() && rangesAround(loop).provesNonNegative(1 - *loop.getLimit()))
    return loop;
  llvm::StringSet<> varying = symbolsBoundWithin(loop);
  for (unsigned number : llvm::seq<unsigned>(loop.getInitial().size())) {
    BlockArgument state = loop.getBody()->getArgument(number);
    Exprs sizes = sizesOf(state);
    auto varies = [&](const Expr &size) { return usesAny(size, varying); };
    if (llvm::count_if(sizes, varies) != 1)
      continue;
    if (Grower grower(state, llvm::find_if(sizes, varies) - sizes.begin()); grower.applies(loop))
      loop = grower.rewrite(loop);
  }
  return loop;
}

/// Outer loops go first, and take along the inner loops that add to their states.
void growStatesIn(Block &block) {
  for (Operation &each : llvm::make_early_inc_range(block)) {
    Operation *op = isa<LoopOp>(each) ? growStates(cast<LoopOp>(each)) : &each;
    if (isControl(op))
      for (Region &region : op->getRegions())
        growStatesIn(region.front());
  }
}

struct GrowBuffersPass : PassWrapper<GrowBuffersPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(GrowBuffersPass)

  StringRef getArgument() const override { return "fuse-grow-buffers"; }
  StringRef getDescription() const override {
    return "Keep a loop's growing state in a buffer that doubles";
  }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (controlledBlocks(function).empty())
      return;
    growStatesIn(function.front());
    simplifyFunction(function);
  }
};

} // namespace

std::unique_ptr<Pass> createGrowBuffersPass() { return std::make_unique<GrowBuffersPass>(); }

} // namespace fusec
