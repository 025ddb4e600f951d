// Plans reads of sizes, branches and loops. Each ends a block of the plan.
//
// A value that passes from block to block lives in a cell. A branch or a step of a loop gives its
// results by swapping cells, so it copies only what it does not own.
#include "compiler/plan/FunctionPlanner.h"

#include "compiler/plan/Ports.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec {
namespace {

/// Such a limit of a loop is a way to write "none", and so is no estimate.
bool isEndless(const Expr &limit) { return limit.asConstant().value_or(0) > INT32_MAX; }

using Bindings = SmallVector<std::pair<StringRef, Expr>>;

/// `matchSizes` in the order of `binds`.
Bindings bindingsOf(ArrayAttr binds, TypeRange declared, TypeRange given) {
  llvm::StringMap<Expr> found = matchSizes(binds, declared, given);
  Bindings bindings;
  for (StringRef name : binds.getAsValueRange<StringAttr>())
    if (auto entry = found.find(name); entry != found.end())
      bindings.emplace_back(name, entry->second);
  return bindings;
}

std::vector<SizeId> valuesOf(const Bindings &bindings, SizeTable &sizes) {
  std::vector<SizeId> values;
  for (const auto &[name, size] : bindings)
    values.push_back(sizes.of(size));
  return values;
}

/// The condition, if there is one, is carried like any other value.
SmallVector<Value> withCondition(Value condition, ValueRange carried) {
  SmallVector<Value> values(carried);
  if (condition)
    values.push_back(condition);
  return values;
}

} // namespace

BlockId FunctionPlanner::startBlock() {
  endGroup();
  cells.startBlock();
  plan.blocks.emplace_back();
  arenas.emplace_back(ranges);
  return current = plan.blocks.size() - 1;
}

BlockId FunctionPlanner::startBody(Operation *op) {
  if (depth > maxNesting)
    fail(Place(describe(op->getLoc())),
         "branches and loops may be nested at most {} deep; flatten some of them", maxNesting);
  return startBlock();
}

void FunctionPlanner::continueAfter(Operation *op, BlockId from) {
  dropCellsAfter(op);
  BlockId next = startBlock();
  plan.blocks[from].next = next;
  for (StringRef symbol : symbolsBoundBy(op))
    if (sizes.knows(symbol))
      addBoundGuards(symbol, /*mayBeNegative=*/false);
}

BufferId FunctionPlanner::addReceived(uint32_t cell) {
  plan.buffers.push_back({.kind = Buffer::Kind::Received, .cell = cell});
  return plan.buffers.size() - 1;
}

SizeId FunctionPlanner::addAssigned(StringRef symbol, Operation *op, SizeId guess) {
  if (sizes.knows(symbol))
    fail(Place(describe(op->getLoc())),
         "the size '{}' has a value already; give this one another name", symbol.str());
  SymbolBounds bounds = ranges.bounds(symbol);
  std::optional<Expr> most = bounds.upper;
  if (bounds.limit && sizes.knowsAllOf(*bounds.limit))
    most = most ? min(*most, *bounds.limit - 1) : *bounds.limit - 1;
  if (most && isa<LoopOp>(op) && isEndless(*most))
    most.reset();
  SizeId estimate = most ? sizes.of(*most) : guess;
  estimate = sizes.add(SizeOp::Kind::Max, estimate, sizes.of(bounds.lower));
  plan.sizeOrigins.push_back(describe(op->getLoc()));
  SizeId id = sizes.add(SizeOp::Kind::Assigned, std::ssize(plan.sizeOrigins) - 1, estimate);
  sizes.define(symbol, id);
  return id;
}

void FunctionPlanner::planRead(ReadSizesOp read) {
  ReadSizes step{buffers.at(read.getValues())};
  for (StringRef symbol : symbolsBoundBy(read))
    step.to.push_back(addAssigned(symbol, read, sizes.of(1)));
  addStep(std::move(step));
  continueAfter(read, current);
}

void FunctionPlanner::passOn(ArrayRef<Value> values, ArrayRef<BufferId> targets, Operation *user) {
  endGroup();
  auto cellOf = [&](BufferId id) { return plan.buffers[id].cell; };
  auto loop = dyn_cast<LoopOp>(user);
  DenseSet<uint32_t> taken;
  DenseSet<uint32_t> targetCells;
  SmallVector<Move> moves;
  for (auto [value, target] : llvm::zip_equal(values, targets)) {
    BufferId source = buffers.at(value);
    bool isOwned = bufferOf(value).isInCell() && lifetimes.isDeadAfter(value, user) &&
                   !(loop && lifetimes.isUsedIn(value, loop.getBody())) &&
                   taken.insert(cellOf(source)).second;
    if (!isOwned) {
      BufferId copy = addBuffer(Buffer::Kind::Held, value);
      cells.drop(cellOf(copy));
      addStep(Copy{std::exchange(source, copy), copy});
    }
    if (source != target)
      moves.push_back({source, target});
    targetCells.insert(cellOf(target));
  }
  // State that changes places must be out of the way first.
  for (Move &move : moves) {
    if (!targetCells.contains(cellOf(move.from)))
      continue;
    BufferId aside = addReceived(cells.acquire());
    cells.drop(cellOf(aside));
    plan.buffers[aside].bytes = plan.buffers[move.from].bytes;
    addStep(Move{std::exchange(move.from, aside), aside});
  }
  for (const Move &move : moves)
    addStep(move);
}

void FunctionPlanner::planIf(IfOp op) {
  BlockId outer = current;
  SmallVector<BufferId> results;
  for (Value value : op.getResults())
    results.push_back(buffers[value] = addReceived(cells.acquire()));

  struct Branch {
    BlockId first;
    BlockId last;
    std::vector<SizeId> sizes;
  };
  Bindings bindings;
  auto planBranch = [&](Block &block) {
    size_t scope = sizes.openScope();
    ++depth;
    BlockId first = startBody(op);
    planOps(block);
    Operation *yield = block.getTerminator();
    passOn(llvm::to_vector(yield->getOperands()), results, yield);
    dropCellsAfter(yield);
    bindings = bindingsOf(op.getBinds(), op.getResultTypes(), yield->getOperandTypes());
    Branch branch{first, current, valuesOf(bindings, sizes)};
    --depth;
    sizes.closeScope(scope);
    return branch;
  };
  Branch then = planBranch(op.getThenRegion().front());
  Branch otherwise = planBranch(op.getElseRegion().front());

  std::vector<SizeId> bound;
  for (auto [binding, a, b] : llvm::zip_equal(bindings, then.sizes, otherwise.sizes))
    bound.push_back(addAssigned(binding.first, op, sizes.add(SizeOp::Kind::Max, a, b)));
  if (!bound.empty())
    for (const Branch &branch : {then, otherwise})
      plan.blocks[branch.last].steps.emplace_back(Assign{branch.sizes, bound});
  for (Value value : op.getResults())
    plan.buffers[buffers.at(value)].bytes = sizes.of(bytesOf(value));
  plan.blocks[outer].steps.emplace_back(
      If{buffers.at(op.getCondition()), then.first, otherwise.first});
  continueAfter(op, outer);
}

void FunctionPlanner::addRows(LoopOp op, Loop &loop) {
  SmallVector<Value> next = withCondition(op.getNextCondition(), op.getNextCarried());
  DenseSet<Value> carried(next.begin(), next.end());
  for (auto [value, all] : llvm::zip_equal(op.getNextStacked(), op.getStackedResults())) {
    Stack stack{addBuffer(Buffer::Kind::Row, value), addReceived(cells.acquire())};
    buffers[all] = stack.all;
    if (value.getParentBlock() == op.getBody() && !carried.contains(value))
      rows.try_emplace(value, stack.row);
    loop.stacks.push_back(stack);
  }
}

void FunctionPlanner::planLoop(LoopOp op) {
  BlockId outer = current;
  Block &body = *op.getBody();
  TypeRange carriedTypes = ValueRange(body.getArguments());
  Expr limit = op.getLimit().value_or(INT64_MAX);
  Loop loop{.limit = sizes.of(limit), .hasCondition = op.getCondition() != nullptr};
  addRows(op, loop);
  SmallVector<Value> initial = withCondition(op.getCondition(), op.getInitial());
  SmallVector<BufferId> state;
  for (size_t i = 0; i < initial.size(); ++i)
    state.push_back(addReceived(cells.acquire()));
  passOn(initial, state, op);

  size_t scope = sizes.openScope();
  Bindings changing = bindingsOf(op.getBinds(), carriedTypes, op.getInitial().getTypes());
  Assign start{valuesOf(changing, sizes)};
  for (auto [binding, size] : llvm::zip_equal(changing, start.from))
    start.to.push_back(addAssigned(binding.first, op, size));
  if (!changing.empty())
    addStep(start);
  // It comes last, since it is assigned last in each step.
  Expr likelySteps = isEndless(limit) ? 1 : limit;
  loop.counter = addAssigned(op.getCounter(), op, sizes.of(likelySteps - 1));
  for (auto [argument, buffer] : llvm::zip_first(body.getArguments(), state)) {
    buffers[argument] = buffer;
    plan.buffers[buffer].bytes = sizes.of(bytesOf(argument));
  }
  if (loop.hasCondition)
    plan.buffers[loop.condition = state.back()].bytes = sizes.of(1);

  ++depth;
  loop.body = startBody(op);
  for (const auto &[symbol, size] : changing)
    addBoundGuards(symbol, /*mayBeNegative=*/false);
  addBoundGuards(op.getCounter(), /*mayBeNegative=*/false, op.getLimit());
  planOps(body);
  for (auto [value, stack] : llvm::zip_equal(op.getNextStacked(), loop.stacks))
    if (buffers.at(value) != stack.row)
      addStep(Copy{buffers.at(value), stack.row});
  passOn(withCondition(op.getNextCondition(), op.getNextCarried()), state, body.getTerminator());
  dropCellsAfter(body.getTerminator());
  if (!changing.empty())
    addStep(Assign{
        valuesOf(bindingsOf(op.getBinds(), carriedTypes, op.getNextCarried().getTypes()), sizes),
        start.to});
  --depth;

  // The results have symbols of their own, so that no step works out the sizes that follow.
  Bindings last = bindingsOf(op.getBinds(), op.getCarriedResults().getTypes(), carriedTypes);
  Assign end{valuesOf(last, sizes)};
  sizes.closeScope(scope);
  for (auto [binding, size] : llvm::zip_equal(last, end.from))
    end.to.push_back(addAssigned(binding.first, op, size));
  if (loop.hasCondition && !loop.stacks.empty()) {
    StringRef steps = *sizesOf(op.getStackedResults().front()).front().asSymbol();
    end.from.push_back(loop.counter);
    end.to.push_back(addAssigned(steps, op, sizes.of(likelySteps)));
  }
  for (Value all : op.getStackedResults())
    plan.buffers[buffers.at(all)].bytes = sizes.of(bytesOf(all));

  current = outer;
  addStep(loop);
  if (!end.to.empty())
    addStep(std::move(end));
  for (auto [value, buffer] : llvm::zip_first(op.getCarriedResults(), state)) {
    BufferId final = buffers[value] = addReceived(plan.buffers[buffer].cell);
    plan.buffers[final].bytes = sizes.of(bytesOf(value));
    addStep(Move{buffer, final});
  }
  if (loop.hasCondition)
    cells.drop(plan.buffers[loop.condition].cell);
  continueAfter(op, outer);
}

} // namespace fusec
