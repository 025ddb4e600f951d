#include "compiler/backends/cuda/Row.h"

#include "dialects/fuse/GraphBuilder.h"

using namespace mlir;

namespace fusec::gpu {
namespace {

/// A float sum adds this many terms in a row, then as many such chunks, then those.
constexpr int64_t kChunkSteps = 32;
constexpr size_t kChunkLevels = 3;

} // namespace

Row::Row(const Arguments &arguments, CudaRowsAttr schedule, const RowLayout &layout,
         const Group &group, Value number)
    : arguments(arguments), builder(arguments.builder), kernel(arguments.kernel),
      schedule(schedule), layout(layout), group(group), row(arguments) {
  row.bindStep(layout.rows, number, layout.lanes);
}

Point Row::at(Value step) const {
  Point point = row;
  point.bindStep(layout.positions, builder.add(step, group.member()), layout.lanes);
  return point;
}

MutableArrayRef<Point> Row::heldPoints() {
  while (inRegisters.size() < schedule.getUnroll())
    inRegisters.push_back(at(builder.index(std::ssize(inRegisters) * layout.group)));
  return inRegisters;
}

Reducer::State Row::init(const Reducer &reducer, size_t level) const {
  if (level == 0)
    return reducer.initInLockstep(layout.lanes.count);
  // A state of several fields merges its lanes after each chunk, which saves many registers.
  return reducer.init(reducer.fields().size() > 1 ? row.laneCount() : layout.lanes.count);
}

Reducer::State Row::get(const Variables &variables) const {
  return llvm::map_to_vector(variables, [&](auto variable) { return builder.get(variable); });
}

void Row::set(const Variables &variables, const Reducer::State &state) const {
  for (auto [variable, value] : llvm::zip_equal(variables, state))
    builder.set(variable, value);
}

void Row::sweep(unsigned level, StoreAction store) {
  run(level, store, std::nullopt,
      [&](const Reducer &reducer, const Reducer::State &state) { reducer.finish(state, row); });
}

SmallVector<Reducer::State> Row::sweepPiece(unsigned level, StoreAction store, Piece piece) {
  SmallVector<Reducer::State> states;
  run(level, store, piece,
      [&](const Reducer &, const Reducer::State &state) { states.push_back(state); });
  return states;
}

void Row::run(unsigned level, StoreAction store, std::optional<Piece> piece, StateAction take) {
  Sweep sweep{kernel.stages[level], store, reducersOf(builder, kernel, kernel.stages[level])};
  for (const auto &reducer : sweep.reducers)
    llvm::append_range(sweep.roots, reducer->termNodes());
  // An owner computes only its own updates.
  for (const Store &each : sweep.stage.stores)
    if (layout.owners == 1)
      sweep.roots.push_back(each.value);
  for (NodeId id : kernel.scans()) {
    sweep.roots.append(kernel.nodes[id].operands);
    sweep.carries.push_back(
        builder.variable(builder.constant(startOf(kernel.nodes[id]), layout.lanes.count)));
  }
  bool isShort =
      schedule.getKeep() == RowStorage::Registers ||
      llvm::none_of(sweep.reducers, std::mem_fn(&Reducer::needsChunks)) ||
      kernel.ranges.provesNonNegative(2 * kChunkSteps * layout.group - layout.positions.total);
  sweep.levels.resize(isShort ? 1 : kChunkLevels);
  for (auto [depth, states] : llvm::enumerate(sweep.levels))
    for (const auto &reducer : sweep.reducers)
      states.push_back(llvm::map_to_vector(init(*reducer, depth),
                                           [&](Value field) { return builder.variable(field); }));

  row.compute(sweep.roots);
  if (schedule.getKeep() == RowStorage::Registers) {
    for (Point &point : heldPoints())
      point.catchUp(row);
    visit(sweep, inRegisters, nullptr);
  } else {
    sweepChunks(sweep, sweep.levels.size() - 1,
                piece ? *piece : Piece{builder.index(0), arguments.size(layout.positions.total)});
  }

  for (auto [i, reducer] : llvm::enumerate(sweep.reducers)) {
    Reducer::State state =
        get((reducer->needsChunks() ? sweep.levels.back() : sweep.levels.front())[i]);
    take(*reducer, group.reduce(*reducer, reducer->mergeLanes(state, row.laneCount())));
  }
}

void Row::sweepChunks(Sweep &sweep, size_t level, Piece range) {
  if (level == 0) {
    unsigned unroll = schedule.getUnroll();
    return builder.loop(range.begin, range.end, builder.index(layout.group * unroll),
                        [&](Value first) {
                          std::vector<Point> points;
                          for (unsigned i = 0; i < unroll; ++i) {
                            Value step = builder.add(first, builder.index(i * layout.group));
                            // A range is whole steps of the group, or ends with the row.
                            points.emplace_back(at(step)).restrictTo(builder.less(step, range.end));
                          }
                          visit(sweep, points, first);
                        });
  }
  Value length = builder.index(layout.group * kChunkSteps * (level == 1 ? 1 : kChunkSteps));
  builder.loop(range.begin, range.end, length, [&](Value begin) {
    sweepChunks(sweep, level - 1, {begin, builder.min(builder.add(begin, length), range.end)});
    for (auto [reducer, chunk, total] :
         llvm::zip_equal(sweep.reducers, sweep.levels[level - 1], sweep.levels[level])) {
      if (!reducer->needsChunks())
        continue;
      Reducer::State before = get(total);
      unsigned lanes = CodeBuilder::lanesOf(before.front());
      set(total, reducer->merge(before, reducer->mergeLanes(get(chunk), lanes)));
      set(chunk, init(*reducer, level - 1));
    }
  });
}

/// Each thread has slots of its own, so no barrier is needed.
Value Row::heldAddress(size_t held, Value step) const {
  Value slot = builder.add(builder.mul(step, builder.index(layout.groups)), builder.threadId());
  return builder.address(
      builder.atByte(builder.sharedMemory(), arguments.size(layout.heldOffsets[held])),
      kernel.nodes[layout.held[held]].type, builder.mul(slot, builder.index(layout.lanes.count)));
}

void Row::visit(Sweep &sweep, MutableArrayRef<Point> points, Value firstStep) {
  auto forEachHeld = [&](function_ref<void(Point &, NodeId, Value)> action) {
    for (auto [i, point] : llvm::enumerate(points))
      for (auto [held, id] : llvm::enumerate(layout.held))
        action(point, id,
               heldAddress(held, builder.add(firstStep, builder.index(i * layout.group))));
  };
  llvm::DenseSet<NodeId> readBack = inShared;
  forEachHeld([&](Point &point, NodeId id, Value address) {
    if (readBack.contains(id))
      point.define(id, builder.valueWhen(point.isActive(), [&] {
        return builder.read(address, kernel.nodes[id].type, layout.lanes.count);
      }));
  });
  for (Point &point : points)
    point.startLoads(sweep.roots);
  for (auto [step, point] : llvm::enumerate(points)) {
    scan(sweep, point);
    // Loads are best in flight together, unless so many results would wait in registers.
    constexpr size_t kMostWaiting = 16;
    if (sweep.stage.stores.size() <= kMostWaiting)
      point.compute(sweep.roots);
    for (const Store &store : sweep.stage.stores) {
      // A result may take the place of an operand, at the same offset.
      for (NodeId id : nodesBelow(kernel, sweep.roots))
        if (kernel.nodes[id].kind == Node::Kind::Load && kernel.nodes[id].expr == store.offset)
          point.compute(id);
      sweep.store(point, store, step);
    }
    accumulate(sweep, point);
  }
  forEachHeld([&](Point &point, NodeId id, Value address) {
    if (readBack.contains(id) || !point[id])
      return;
    builder.when(point.isActive(), [&] { builder.write(point.vectorOf(id), address); });
    inShared.insert(id);
  });
}

void Row::scan(Sweep &sweep, Point &point) const {
  for (auto [id, carry] : llvm::zip_equal(kernel.scans(), sweep.carries)) {
    const Node &node = kernel.nodes[id];
    Value term = point.vectorOf(node.operands.front());
    Group::Scan scanned = group.scan(
        node.combiner, builder.select(point.isActive(), term,
                                      builder.constant(neutralOf(node.combiner, node.type))));
    Value before = builder.get(carry);
    point.define(id, builder.combine(node.combiner, before, scanned.upToHere));
    builder.set(carry, builder.combine(node.combiner, before, scanned.total));
  }
}

void Row::accumulate(const Sweep &sweep, Point &point) const {
  for (auto [reducer, state] : llvm::zip_equal(sweep.reducers, sweep.levels.front())) {
    Reducer::State before = get(state);
    Values terms =
        llvm::map_to_vector(reducer->termNodes(), [&](NodeId id) { return point.vectorOf(id); });
    set(state, reducer->select(point.isActive(), reducer->update(before, terms), before));
  }
}

void Row::finish(StoreAction store) {
  if (layout.owners == 1)
    row.compute(llvm::map_to_vector(kernel.rowStores, std::mem_fn(&Store::value)));
  // A result may take the place of an operand that every member reads.
  bool mayOverwrite = llvm::any_of(kernel.nodes, [&](const Node &node) {
    return node.kind == Node::Kind::Load && llvm::any_of(kernel.rowStores, [&](const Store &each) {
             return each.offset == node.expr;
           });
  });
  if (mayOverwrite && layout.group > 1)
    builder.barrier();
  Point first = row;
  first.restrictTo(builder.equal(group.member(), builder.index(0)));
  for (const Store &each : kernel.rowStores)
    store(first, each, 0);
}

} // namespace fusec::gpu
