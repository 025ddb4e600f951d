#include "passes/math/Branches.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace fusec::numerics {
namespace {

SmallVector<Value> valuesOf(const State &state) {
  return llvm::map_to_vector(state, [](Lanes lanes) { return lanes.value(); });
}

/// Gives `block` an argument for each part of `state`.
State receive(Block *block, const State &state) {
  State arguments;
  for (Lanes lanes : state)
    arguments.emplace_back(lanes.emitter(),
                           block->addArgument(lanes.value().getType(), lanes.emitter().getLoc()));
  return arguments;
}

Value anyLane(Lanes condition) {
  Emitter &emitter = condition.emitter();
  // Unused lanes may be poison, and a branch on poison is undefined.
  Value frozen = LLVM::FreezeOp::create(emitter, condition.value());
  if (!condition.isVector())
    return frozen;
  return LLVM::vector_reduce_or::create(emitter, emitter.getI1Type(), frozen);
}

/// Moves what follows the insertion point to a new block, and returns that.
Block *splitOffRest(Emitter &emitter) {
  Block *head = emitter.getInsertionBlock();
  Block *rest = head->splitBlock(emitter.getInsertionPoint());
  emitter.setInsertionPointToEnd(head);
  return rest;
}

Block *addBlockBefore(Block *next, Emitter &emitter) {
  OpBuilder::InsertionGuard guard(emitter);
  return emitter.createBlock(next);
}

} // namespace

State repeatWhileAnyLane(const State &state, function_ref<Lanes(const State &)> needed,
                         function_ref<State(const State &)> step) {
  Emitter &emitter = state.front().emitter();
  Block *rest = splitOffRest(emitter);
  Block *header = addBlockBefore(rest, emitter);
  Block *body = addBlockBefore(rest, emitter);
  State current = receive(header, state);
  LLVM::BrOp::create(emitter, valuesOf(state), header);

  emitter.setInsertionPointToEnd(header);
  LLVM::CondBrOp::create(emitter, anyLane(needed(current)), body, rest);

  emitter.setInsertionPointToEnd(body);
  LLVM::BrOp::create(emitter, valuesOf(step(current)), header);

  emitter.setInsertionPointToStart(rest);
  return current;
}

State selectRarely(Lanes needed, function_ref<State()> rare, const State &common) {
  Emitter &emitter = needed.emitter();
  Block *rest = splitOffRest(emitter);
  Block *detour = addBlockBefore(rest, emitter);
  State merged = receive(rest, common);
  // The weights make LLVM spill registers inside the detour instead of around it.
  LLVM::CondBrOp::create(emitter, anyLane(needed), detour, ValueRange(), rest, valuesOf(common),
                         std::pair<uint32_t, uint32_t>(1, 1000));

  emitter.setInsertionPointToEnd(detour);
  State blended = rare();
  for (auto [part, otherwise] : llvm::zip_equal(blended, common))
    part = select(needed, part, otherwise);
  LLVM::BrOp::create(emitter, valuesOf(blended), rest);

  emitter.setInsertionPointToStart(rest);
  return merged;
}

} // namespace fusec::numerics
