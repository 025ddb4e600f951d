// Along a row, lanes take an inner axis and are combined at the end of the sweep. Across rows,
// lanes take an outer axis and each lane sweeps a row of its own.
#include "compiler/backends/cpu/Sweep.h"

#include "compiler/backends/cpu/PairwiseSums.h"
#include "dialects/fuse/GraphBuilder.h"

using namespace mlir;

namespace fusec {
namespace {

/// A float sum starts a new chunk after this many additions to one accumulator.
constexpr int64_t kChunkSteps = 32;

/// Whether later stages do better to read a store back than to compute its value again.
bool isReadBack(const StagedKernel &kernel, CpuRowsAttr schedule, const Store &store) {
  constexpr int64_t kLeastLoads = 3;
  auto isSwept = [&](const Node &node) {
    return node.variesAlong(schedule.getAxis()) && (node.axes & kernel.innerAxes()) != 0;
  };
  return !schedule.getKeep() && !isa<CpuShortRowsAttr>(schedule) && !kernel.scatter &&
         !store.combiner && store.offset.strideAlong(schedule.getAxis()) == Expr(1) &&
         kernel.faults().empty() && kernel.scans().empty() &&
         kernel.nodes[store.value].level + 1 < kernel.stages.size() &&
         llvm::count_if(nodesBelow(kernel, store.value), [&](NodeId id) {
           return kernel.nodes[id].kind == Node::Kind::Load && isSwept(kernel.nodes[id]);
         }) >= kLeastLoads;
}

class Sweep {
public:
  Sweep(const KernelArguments &arguments, CpuRowsAttr schedule, const RowLayout &layout,
        unsigned level, llvm::DenseSet<NodeId> &inScratch, std::optional<Piece> piece,
        Value scratch)
      : builder(arguments.builder), kernel(arguments.kernel), schedule(schedule), layout(layout),
        level(level), stage(kernel.stages[level]), inScratch(inScratch), piece(piece),
        scratch(scratch ? scratch : builder.scratch()), along(isa<CpuAlongRowAttr>(schedule)),
        reducers(reducersOf(builder, kernel, stage)) {
    for (unsigned axis = kernel.outerCount; axis < kernel.axisCount; ++axis)
      if (axis != schedule.getAxis())
        axes.push_back(axis);
    if (along)
      axes.push_back(schedule.getAxis());
    for (const auto &reducer : reducers) {
      llvm::append_range(roots, reducer->termNodes());
      size_t first = firstFields.back();
      firstFields.push_back(first + reducer->fields().size());
      if (reducer->needsChunks() && !fitsOneChunk()) {
        chunked.push_back(reducer.get());
        llvm::append_range(chunkedFields, llvm::seq(first, firstFields.back()));
      }
    }
    for (const Store &store : stage.stores) {
      roots.push_back(store.value);
      if (!isTransposed(kernel, schedule, store))
        directStores.push_back(store);
      streams &= !isReadBack(kernel, schedule, store);
    }
    for (const Stage &earlier : ArrayRef(kernel.stages).take_front(level))
      for (const Store &store : earlier.stores)
        if (isReadBack(kernel, schedule, store))
          readBack.emplace_back(store.value, loadOf(store));
  }

  void run(Scope &row, function_ref<void(const Reducer &, const Reducer::State &)> take) {
    Values state = init(along ? schedule.getLanes() : row.position().laneCount());
    if (!chunked.empty()) {
      sums.emplace(builder, chunked, pick(state));
      // The additions in the open chunk, and the number of finished chunks.
      state.append(2, builder.index(0));
    }
    for (NodeId id : kernel.scans()) {
      unsigned lanes = along ? 1 : row.position().laneCount();
      Value start = builder.constant(startOf(kernel.nodes[id]), lanes);
      builder.store(start,
                    carries.emplace_back(id, builder.allocate(builder.getI64Type(), lanes)).second);
      roots.push_back(kernel.nodes[id].operands.front());
    }
    row.compute(roots);
    state = nest(row, 0, state);
    if (sums)
      put(state, sums->total(state.back(), pick(state)));
    for (auto [i, reducer] : llvm::enumerate(reducers))
      take(*reducer, reducer->mergeLanes(stateOf(i, state), row.position().laneCount()));
    inScratch.insert_range(stored);
  }

private:
  Node loadOf(const Store &store) const {
    Node load{.kind = Node::Kind::Load,
              .type = kernel.nodes[store.value].type,
              .expr = store.offset,
              .slot = store.buffer};
    kernel.analyze(load);
    return load;
  }

  int64_t innermostStep() const {
    return along ? int64_t{schedule.getLanes()} * schedule.getUnroll() : 1;
  }

  bool fitsOneChunk() const {
    Expr steps = ceilDiv(kernel.extent(axes.back()), innermostStep());
    for (unsigned axis : llvm::drop_end(axes))
      steps = steps * kernel.extent(axis);
    return kernel.ranges.provesNonNegative(2 * kChunkSteps - steps);
  }

  /// Loops carry the states of all reducers, end to end.
  Values init(unsigned lanes) const {
    Values states;
    for (const auto &reducer : reducers)
      states.append(reducer->init(lanes));
    return states;
  }

  Reducer::State stateOf(size_t reducer, const Values &states) const {
    return {states.begin() + firstFields[reducer], states.begin() + firstFields[reducer + 1]};
  }

  Values pick(const Values &state) const {
    return llvm::map_to_vector(chunkedFields, [&](size_t i) { return state[i]; });
  }

  void put(Values &state, const Values &picked) const {
    for (auto [i, value] : llvm::zip_equal(chunkedFields, picked))
      state[i] = value;
  }

  Value combine(NodeId id, Value a, Value b) {
    return builder.combine(kernel.nodes[id].combiner, a, b);
  }

  Values nest(const Scope &scope, size_t depth, const Values &state) {
    bool isCut = piece && piece->axis == axes[depth];
    Value begin = isCut ? piece->begin : builder.index(0);
    Value end = isCut ? piece->end : scope.position().emitFirst(kernel.extent(axes[depth]));
    if (depth + 1 == axes.size())
      return sums ? sweepChunks(scope, begin, end, state) : sweepRange(scope, begin, end, state);
    return builder.loop(begin, end, builder.index(1), state,
                        [&](Value position, const Values &current) {
                          Scope inner = scope.at(axes[depth], position);
                          inner.compute(roots);
                          return nest(inner, depth + 1, current);
                        });
  }

  Values sweepChunks(const Scope &scope, Value first, Value extent, const Values &start) {
    Value length = builder.index(kChunkSteps * innermostStep());
    return builder.loop(first, extent, length, start, [&](Value begin, Values state) {
      Value count = state.pop_back_val();
      Value steps = state.pop_back_val();
      Value end = builder.min(builder.add(begin, length), extent);
      auto goOn = [&] {
        Values same = state;
        same.append({steps, count});
        return same;
      };
      auto closeChunk = [&] {
        sums->push(count, pick(state));
        Values fresh = state;
        put(fresh, pick(init(CodeBuilder::lanesOf(state.front()))));
        fresh.append({builder.index(0), builder.add(count, builder.index(1))});
        return fresh;
      };
      state = builder.branch(builder.less(steps, builder.index(kChunkSteps)), goOn, closeChunk);
      count = state.pop_back_val();
      steps = state.pop_back_val();
      state = sweepRange(scope, begin, end, state);
      Value whole =
          builder.make<LLVM::UDivOp>(builder.sub(end, begin), builder.index(innermostStep()));
      steps = builder.add(steps, builder.add(whole, builder.index(1)));
      return goOn();
    });
  }

  Values sweepRange(const Scope &scope, Value begin, Value end, Values accumulators) {
    auto body = [&](Scope &inner, const Values &current) { return step(inner, current); };
    if (!along)
      return builder.loop(begin, end, builder.index(1), accumulators,
                          [&](Value position, const Values &current) {
                            Scope inner = scope.at(axes.back(), position);
                            return body(inner, current);
                          });
    unsigned lanes = schedule.getLanes();
    scope.forEachLoop({axes.back(), lanes, schedule.getUnroll(), begin, end},
                      [&](unsigned count, Scope::Loop loop) {
                        if (count == lanes) {
                          accumulators = loop(accumulators, body);
                          return;
                        }
                        Values wide = loop(init(count), body);
                        Values merged;
                        for (auto [i, reducer] : llvm::enumerate(reducers))
                          merged.append(
                              reducer->merge(stateOf(i, accumulators),
                                             reducer->mergeLanes(stateOf(i, wide), lanes)));
                        accumulators = merged;
                      });
    return accumulators;
  }

  Values step(Scope &scope, const Values &accumulators) {
    const Position &here = scope.position();
    for (auto [i, id] : llvm::enumerate(layout.held))
      if (inScratch.contains(id))
        scope.define(id,
                     builder.load(heldAddress(here, i), kernel.nodes[id].type, here.laneCount()));
    for (const auto &[id, load] : readBack)
      scope.define(id, here.load(load));
    if (schedule.getStream() || (piece && !along))
      prefetch(here);
    for (auto [id, carry] : carries)
      scope.define(id, scan(scope, id, carry));
    scope.compute(roots);
    for (auto [i, id] : llvm::enumerate(layout.held)) {
      if (scope[id] && !inScratch.contains(id)) {
        builder.store(scope.vectorOf(id), heldAddress(here, i));
        stored.insert(id);
      }
    }
    scope.store(directStores, streams);
    Value mask = along ? here.laneMask() : Value();
    Values updated;
    for (auto [i, reducer] : llvm::enumerate(reducers)) {
      Values terms =
          llvm::map_to_vector(reducer->termNodes(), [&](NodeId id) { return scope.vectorOf(id); });
      Reducer::State state = stateOf(i, accumulators);
      updated.append(mask ? reducer->updateLanes(state, terms, mask)
                          : reducer->update(state, terms));
    }
    return updated;
  }

  /// `carry` points to the result at the point before.
  Value scan(Scope &scope, NodeId id, Value carry) {
    const Node &node = kernel.nodes[id];
    Value terms = scope.vectorOf(node.operands.front());
    auto lanes = static_cast<int32_t>(CodeBuilder::lanesOf(terms));
    Value neutral = builder.constant(neutralOf(node.combiner, node.type), lanes);
    if (Value mask = along ? scope.position().laneMask() : Value())
      terms = builder.select(mask, terms, neutral);
    // Each round doubles the number of terms that a lane has seen.
    for (int32_t distance = 1; along && distance < lanes; distance *= 2) {
      auto earlier = llvm::to_vector(llvm::seq(lanes - distance, 2 * lanes - distance));
      terms = combine(id, builder.shuffle(neutral, terms, earlier), terms);
    }
    Value before = builder.load(carry, node.type, along ? 1 : lanes);
    // The carry does not wait for the sum of the whole vector.
    builder.store(combine(id, before, along ? builder.slice(terms, lanes - 1, 1) : terms), carry);
    return combine(id, builder.splat(before, lanes), terms);
  }

  Value heldAddress(const Position &here, size_t i) {
    Expr offset;
    for (unsigned axis : axes)
      offset = offset * kernel.extent(axis) + Expr::variable(axis);
    Expr bytes = layout.heldOffsets[i] +
                 offset * layout.pitch * byteWidthOf(kernel.nodes[layout.held[i]].type);
    return builder.address(scratch, builder.getI8Type(), here.emitFirst(bytes));
  }

  void prefetch(const Position &here) {
    // No hardware prefetcher follows a stride of pages.
    constexpr int64_t kRowsAhead = 16;
    constexpr int64_t kStepsAhead = 2;
    if (piece && readsInBands(kernel, schedule))
      return here.prefetchLines(schedule.getAxis(), kStepsAhead * here.laneCount());
    if (!along) {
      for (const Node &load : llvm::make_second_range(readBack))
        here.prefetch(load, axes.back(), kRowsAhead);
      if (readBack.empty())
        here.prefetchLines(axes.back(), kRowsAhead);
      return;
    }
    // Later stages read only the cache, so they take turns to fetch what the next row's first will
    // need.
    unsigned rowAxis = kernel.outerCount - 1;
    size_t turn = 0;
    for (const Node &node : kernel.nodes)
      if (level > 0 && !piece && isLine(node, axes.back()) && node.expr.uses(rowAxis) &&
          1 + turn++ % (kernel.stages.size() - 1) == level)
        here.prefetch(node, rowAxis, 1);
  }

  CodeBuilder &builder;
  const StagedKernel &kernel;
  CpuRowsAttr schedule;
  const RowLayout &layout;
  unsigned level;
  const Stage &stage;
  llvm::DenseSet<NodeId> &inScratch;
  std::optional<Piece> piece;
  Value scratch;
  bool along;
  Reducers reducers;

  /// Outermost first.
  SmallVector<unsigned> axes;
  SmallVector<NodeId> roots;
  SmallVector<Store> directStores;
  bool streams = schedule.getStream();
  /// Values that an earlier stage has stored, each with its load.
  SmallVector<std::pair<NodeId, Node>, 0> readBack;
  /// Where each reducer's state starts among all the fields, and then their count.
  SmallVector<size_t> firstFields = {0};
  /// The reducers that take the row in chunks, and the positions of their fields.
  SmallVector<const Reducer *> chunked;
  SmallVector<size_t> chunkedFields;
  std::optional<PairwiseSums> sums;
  SmallVector<std::pair<NodeId, Value>> carries;
  llvm::DenseSet<NodeId> stored;
};

} // namespace

void emitSweep(const KernelArguments &arguments, CpuRowsAttr schedule, const RowLayout &layout,
               unsigned level, Scope &row, llvm::DenseSet<NodeId> &inScratch, Value scratch) {
  Sweep(arguments, schedule, layout, level, inScratch, std::nullopt, scratch)
      .run(row, [&](const Reducer &reducer, const Reducer::State &state) {
        reducer.finish(state, row);
      });
}

SmallVector<Reducer::State> emitSweepOfPiece(const KernelArguments &arguments, CpuRowsAttr schedule,
                                             const RowLayout &layout, unsigned level, Scope &row,
                                             Piece piece) {
  llvm::DenseSet<NodeId> noneKept;
  SmallVector<Reducer::State> states;
  Sweep(arguments, schedule, layout, level, noneKept, piece, nullptr)
      .run(row, [&](const Reducer &, const Reducer::State &state) { states.push_back(state); });
  return states;
}

} // namespace fusec
