// Elementwise, reduction, scan and scatter kernels: which rows each group takes, in which phase.
#include "compiler/backends/cuda/Emit.h"
#include "compiler/backends/cuda/Row.h"
#include "dialects/fuse/GraphBuilder.h"

using namespace mlir;

namespace fusec::gpu {
namespace {

void storeNow(Point &point, const Store &store, size_t) {
  point.store(store, point.vectorOf(store.value));
}

class RowEmitter {
public:
  RowEmitter(const Arguments &arguments, CudaRowsAttr schedule)
      : arguments(arguments), builder(arguments.builder), kernel(arguments.kernel),
        schedule(schedule), layout(kernel, schedule), group(builder, layout) {}

  void emitWholeRows() {
    if (kernel.stages.empty())
      return emitElementwise();
    // Neighbouring threads take neighbouring rows, and so update neighbouring elements.
    Values coordinates = {builder.index(0), groupIn(builder.blockId())};
    if (layout.owners > 1)
      coordinates =
          builder.delinearize(coordinates[1], arguments.sizes({layout.owners, layout.rows.total}));
    Row row(arguments, schedule, layout, group, coordinates[1]);
    row.point().restrictTo(builder.less(coordinates[0], builder.index(layout.owners)));
    run(row, [&](Point &point, const Store &store, size_t) {
      storeIfOwned(point, store, coordinates[0]);
    });
  }

  /// The phase after the last stage makes the stores of whole rows.
  void emitPieces(unsigned phase) {
    PieceLayout pieces(kernel, layout);
    Values coordinates =
        builder.delinearize(builder.blockId(), arguments.sizes({pieces.count, layout.blocks}));
    Value piece = coordinates[0];
    Value number = groupIn(coordinates[1]);
    Row row(arguments, schedule, layout, group, number);
    Point &point = row.point();
    auto partialAddress = [&](const Reducer &reducer, size_t field, Value ofPiece) {
      Value step = builder.add(builder.mul(ofPiece, arguments.size(layout.rows.total)), number);
      return builder.address(arguments.inPartials(pieces.regions.at(reducer.firstResult())[field]),
                             reducer.fields()[field],
                             builder.mul(step, builder.index(point.laneCount())));
    };

    for (const Stage &stage : ArrayRef(kernel.stages).take_front(phase)) {
      for (const auto &reducer : reducersOf(builder, kernel, stage)) {
        Value end =
            builder.select(point.isActive(), arguments.size(pieces.count), builder.index(0));
        Reducer::State merged =
            builder.loop(group.member(), end, builder.index(layout.group),
                         reducer->init(point.laneCount()), [&](Value other, const Values &total) {
                           Reducer::State partial;
                           for (auto [field, type] : llvm::enumerate(reducer->fields()))
                             partial.push_back(builder.read(partialAddress(*reducer, field, other),
                                                            type, point.laneCount()));
                           return reducer->merge(total, partial);
                         });
        reducer->finish(group.reduce(*reducer, merged), point);
      }
    }
    if (phase == kernel.stages.size())
      return row.finish(storeNow);

    Value length = arguments.size(pieces.length);
    Value begin = builder.mul(piece, length);
    SmallVector<Reducer::State> states = row.sweepPiece(
        phase, storeNow,
        {begin, builder.min(builder.add(begin, length), arguments.size(layout.positions.total))});
    Reducers reducers = reducersOf(builder, kernel, kernel.stages[phase]);
    builder.when(builder.both(point.isActive(), builder.equal(group.member(), builder.index(0))),
                 [&] {
                   for (auto [reducer, state] : llvm::zip_equal(reducers, states))
                     for (auto [field, value] : llvm::enumerate(state))
                       builder.write(value, partialAddress(*reducer, field, piece));
                 });
  }

  void emitIntoCopies(const CopyLayout &copies) {
    // Neighbouring threads look at the same update, which is then read once.
    Values coordinates = builder.delinearize(groupIn(builder.blockId()),
                                             arguments.sizes({copies.count, layout.owners}));
    Value copy = coordinates[0];
    Value count = arguments.size(copies.count);
    Arguments own = arguments;
    for (auto [accumulation, region] : llvm::zip(kernel.accumulations, copies.copies.regions))
      own.buffers[accumulation.buffer] =
          builder.address(arguments.inPartials(region), accumulation.type,
                          builder.mul(copy, arguments.size(copies.copies.stride)));

    // A member meets the same columns in every row.
    DenseMap<std::pair<const Store *, size_t>, ThreadBuilder::Variable> sums;
    // The copies of a tiny axis that was written out add to the same elements.
    auto stores = kernel.allStores();
    auto firstAlike = [&](const Store &store) {
      return *llvm::find_if(stores, [&](const Store *other) {
        return other->buffer == store.buffer && other->offset == store.offset;
      });
    };
    auto forEachSum = [&](function_ref<void(const Store &, size_t)> action) {
      for (const Store *store : stores)
        if (!copies.clear && store->combiner && store == firstAlike(*store))
          for (size_t step = 0; step < schedule.getUnroll(); ++step)
            action(*store, step);
    };
    forEachSum([&](const Store &store, size_t step) {
      sums[{&store, step}] = builder.variable(builder.constant(
          neutralOf(*store.combiner, kernel.nodes[store.value].type), layout.lanes.count));
    });
    auto accumulate = [&](Point &point, const Store &store, size_t step) {
      auto sum = sums.find({firstAlike(store), step});
      if (sum == sums.end())
        return storeIfOwned(point, store, coordinates[1]);
      Value before = builder.get(sum->second);
      Value after = builder.combine(*store.combiner, before, point.vectorOf(store.value));
      builder.set(sum->second, builder.select(point.isActive(), after, before));
    };

    // All groups of a block go round equally often, since they share its barriers.
    builder.loop(builder.index(0), arguments.size(layout.rows.total), count, [&](Value first) {
      Row row(own, schedule, layout, group, builder.add(first, copy));
      row.point().restrictTo(builder.less(copy, count));
      run(row, accumulate);
    });

    forEachSum([&](const Store &store, size_t step) {
      Point point(own);
      point.bindStep(layout.positions,
                     builder.add(builder.index(step * layout.group), group.member()), layout.lanes);
      point.restrictTo(builder.less(copy, count));
      point.store({store.buffer, store.offset}, builder.get(sums.at({&store, step})));
    });
  }

private:
  Value groupIn(Value block) const {
    return builder.add(builder.mul(block, builder.index(layout.groups)), group.number());
  }

  void run(Row &row, StoreAction store) const {
    for (unsigned level = 0; level < kernel.stages.size(); ++level)
      row.sweep(level, store);
    row.finish(store);
  }

  void emitElementwise() const {
    Value first = builder.mul(builder.blockId(), builder.index(schedule.getUnroll()));
    Point entry(arguments);
    // A spare thread must not read a lone element that the first one updates in place.
    entry.restrictTo(builder.less(groupIn(first), arguments.size(layout.rows.total)));
    entry.compute(llvm::map_to_vector(kernel.rowStores, std::mem_fn(&Store::value)));
    std::vector<Point> points(schedule.getUnroll(), entry);
    for (auto [i, point] : llvm::enumerate(points))
      point.bindStep(layout.rows, groupIn(builder.add(first, builder.index(i))), layout.lanes);
    storeResults(kernel, points);
  }

  void storeIfOwned(Point &point, const Store &store, Value owner) const {
    if (layout.owners == 1)
      return storeNow(point, store, 0);
    point.compute(kernel.nodes[store.value].after);
    Value isMine = builder.equal(ownerOf(point, store), owner);
    builder.when(builder.both(point.isActive(), isMine), [&] {
      Point mine = point;
      storeNow(mine, store, 0);
    });
  }

  Value ownerOf(const Point &point, const Store &store) const {
    Expr element = store.offset;
    if (kernel.accumulations.empty()) {
      // Rows update distinct elements anyway. If they agree on the owner, a warp stays together.
      Expr inFirstRow = element;
      for (unsigned axis = 0; axis < kernel.outerCount; ++axis)
        inFirstRow = inFirstRow.replaceVariable(axis, 0);
      if (llvm::none_of(llvm::seq(kernel.outerCount, kernel.ranges.variableCount()),
                        [&](unsigned variable) { return (element - inFirstRow).uses(variable); }))
        element = inFirstRow;
    }
    // Fibonacci hashing, since offsets are often multiples of a power of two.
    auto word = [&](uint32_t value) {
      return builder.constant(builder.getI32IntegerAttr(static_cast<int32_t>(value)));
    };
    Value hash =
        builder.mul(builder.resize(point.emit(element), builder.getI32Type()), word(0x9e3779b1));
    return builder.resize(builder.make<LLVM::LShrOp>(hash, word(32 - llvm::Log2_32(layout.owners))),
                          builder.indices());
  }

  const Arguments &arguments;
  ThreadBuilder &builder;
  const StagedKernel &kernel;
  CudaRowsAttr schedule;
  RowLayout layout;
  Group group;
};

void emitPass(const Arguments &arguments, const CopyLayout &copies, const CopyLayout::Pass &pass) {
  Arguments withRegions(arguments, pass.kernel);
  for (const Expr &region : llvm::drop_end(copies.copies.regions))
    withRegions.buffers.push_back(arguments.inPartials(region));
  RowEmitter(withRegions, pass.schedule).emitWholeRows();
}

} // namespace

void storeResults(const StagedKernel &kernel, MutableArrayRef<Point> points) {
  SmallVector<NodeId> roots = llvm::map_to_vector(kernel.rowStores, std::mem_fn(&Store::value));
  for (Point &point : points)
    point.startLoads(roots);
  for (Point &point : points) {
    // All of a point's values come before its stores, which may overwrite what they read.
    point.compute(roots);
    for (const Store &store : kernel.rowStores)
      storeNow(point, store, 0);
  }
}

void emitRows(const Arguments &arguments, CudaRowsAttr schedule, unsigned phase) {
  if (arguments.kernel.accumulations.empty()) {
    RowEmitter rows(arguments, schedule);
    return schedule.getSplit() ? rows.emitPieces(phase) : rows.emitWholeRows();
  }
  CopyLayout copies(arguments.kernel, schedule);
  unsigned accumulating = copies.clear ? 1 : 0;
  if (phase == accumulating)
    RowEmitter(arguments, schedule).emitIntoCopies(copies);
  else
    emitPass(arguments, copies, phase < accumulating ? *copies.clear : copies.merge);
}

} // namespace fusec::gpu
