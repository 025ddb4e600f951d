// A block sorts runs of a row in shared memory, with a bitonic network. Runs are then merged by
// rank: a thread takes one item, and counts by bisection those of the other runs that precede it.
#include "compiler/backends/common/SortItems.h"
#include "compiler/backends/cuda/Emit.h"
#include "passes/schedule/cuda/SortSchedule.h"

using namespace mlir;

namespace fusec::gpu {
namespace {

class SortEmitter {
public:
  SortEmitter(const Arguments &arguments, CudaSortAttr schedule)
      : arguments(arguments), builder(arguments.builder), kernel(arguments.kernel),
        schedule(schedule), sort(*Sort::of(kernel)), layout(kernel, schedule),
        length(arguments.size(sort.length)), count(arguments.size(sort.count)) {}

  void sortRuns() {
    Value shared = builder.sharedMemory();
    int64_t run = schedule.getRun();
    forEachSlot([&](Value slot, Point &point, Value, Value position) {
      Value key = sort.keyOf(builder, point.vectorOf(sort.store.value));
      write(items::pack(builder, items::keyOrLast(builder, point.isActive(), key), position),
            shared, slot);
    });
    builder.barrier();
    Value one = builder.index(1);
    builder.loop(builder.index(0), builder.index(llvm::Log2_64(run)), one, [&](Value level) {
      builder.loop(builder.index(0), builder.add(level, one), one, [&](Value step) {
        Value distance = builder.make<LLVM::ShlOp>(one, builder.sub(level, step));
        // The first step of a level pairs each item with its mirror image.
        Value flip = builder.select(builder.equal(step, builder.index(0)),
                                    builder.sub(builder.add(distance, distance), one), distance);
        builder.loop(builder.threadId(), builder.index(layout.tile / 2),
                     builder.index(kMostThreads), [&](Value pair) {
                       Value upper = builder.both(pair, builder.sub(builder.index(0), distance));
                       Value first = builder.add(pair, upper);
                       Value second = builder.make<LLVM::XOrOp>(first, flip);
                       Values low = read(shared, first);
                       Values high = read(shared, second);
                       items::order(builder, low, high);
                       write(low, shared, first);
                       write(high, shared, second);
                     });
        builder.barrier();
      });
    });
    forEachSlot([&](Value slot, Point &point, Value row, Value position) {
      point.restrictTo(builder.less(builder.both(slot, builder.index(run - 1)), count));
      Values item = read(shared, slot);
      if (!schedule.getSplit())
        return point.store(sort.store, items::positionOf(builder, item));
      builder.when(point.isActive(), [&] {
        write(item, runsOf(0), builder.add(builder.mul(row, length), position));
      });
    });
  }

  void mergeRuns(unsigned phase) {
    Value span = builder.index(layout.spans[phase]);
    Value runs = arguments.size(layout.runs[phase]);
    Value kept = builder.min(count, span);
    Value rows = arguments.size(sort.rows);
    Values place =
        builder.delinearize(builder.add(builder.mul(builder.blockId(), builder.index(kMostThreads)),
                                        builder.threadId()),
                            {rows, runs, kept});
    Value row = place[0];
    Value run = place[1];
    Value number = place[2];
    auto startOf = [&](Value other) {
      return builder.add(builder.mul(row, length), builder.mul(other, span));
    };
    auto lengthOf = [&](Value other) {
      return builder.min(builder.sub(length, builder.mul(other, span)), kept);
    };
    builder.when(builder.both(builder.less(row, rows), builder.less(number, lengthOf(run))), [&] {
      Value source = runsOf(phase - 1);
      Values item = read(source, builder.add(startOf(run), number));
      Value fanIn = builder.index(SortLayout::kFanIn);
      Value first = builder.both(run, builder.index(-SortLayout::kFanIn));
      auto addEarlier = [&](Value other, const Values &sum) {
        Value start = startOf(other);
        Value end = builder.select(builder.equal(other, run), builder.index(0), lengthOf(other));
        Value earlier = items::bisect(builder, builder.index(0), end, [&](Value index) {
          return items::precedes(builder, read(source, builder.add(start, index)), item);
        });
        return Values{builder.add(sum.front(), earlier)};
      };
      Value rank = builder
                       .loop(first, builder.min(builder.add(first, fanIn), runs), builder.index(1),
                             {number}, addEarlier)
                       .front();
      Value isWanted = builder.less(rank, count);
      builder.when(builder.both(isWanted, builder.less(fanIn, runs)),
                   [&] { write(item, runsOf(phase), builder.add(startOf(first), rank)); });
      Point point = pointAt(row, rank);
      point.restrictTo(
          builder.both(isWanted, builder.compare(LLVM::ICmpPredicate::sle, runs, fanIn)));
      point.store(sort.store, items::positionOf(builder, item));
    });
  }

private:
  Point pointAt(Value row, Value position) const {
    Point point(arguments);
    Values coordinates =
        builder.delinearize(row, arguments.sizes(kernel.extents(0, kernel.outerCount)));
    for (auto [axis, coordinate] : llvm::enumerate(coordinates))
      point.bind(axis, coordinate);
    point.restrictTo(builder.less(row, arguments.size(sort.rows)));
    point.bindWithin(sort.axis, position);
    return point;
  }

  /// The places of the block's tile that this thread fills and empties.
  void forEachSlot(function_ref<void(Value slot, Point &, Value row, Value position)> body) const {
    Value tile = builder.index(layout.tile);
    Value padded = arguments.size(layout.runs.front() * schedule.getRun());
    builder.loop(builder.threadId(), tile, builder.index(kMostThreads), [&](Value slot) {
      Values place = builder.delinearize(builder.add(builder.mul(builder.blockId(), tile), slot),
                                         {arguments.size(sort.rows), padded});
      Point point = pointAt(place[0], place[1]);
      body(slot, point, place[0], place[1]);
    });
  }

  /// What a phase leaves for the next.
  Value runsOf(unsigned phase) const {
    int64_t bytes = sizeof(int64_t) * sort.itemWords * (phase % 2);
    return arguments.inPartials(sort.rows * sort.length * bytes);
  }

  Value addressOf(Value base, Value index, unsigned word) const {
    return builder.address(
        base, builder.getI64Type(),
        builder.add(builder.mul(index, builder.index(sort.itemWords)), builder.index(word)));
  }

  Values read(Value base, Value index) const {
    return llvm::map_to_vector(llvm::seq(sort.itemWords), [&](unsigned word) {
      return builder.read(addressOf(base, index, word), builder.getI64Type());
    });
  }

  void write(const Values &item, Value base, Value index) const {
    for (auto [word, value] : llvm::enumerate(item))
      builder.write(value, addressOf(base, index, word));
  }

  const Arguments &arguments;
  ThreadBuilder &builder;
  const StagedKernel &kernel;
  CudaSortAttr schedule;
  Sort sort;
  SortLayout layout;
  Value length;
  Value count;
};

} // namespace

void emitSort(const Arguments &arguments, CudaSortAttr schedule, unsigned phase) {
  SortEmitter emitter(arguments, schedule);
  if (phase == 0)
    emitter.sortRuns();
  else
    emitter.mergeRuns(phase);
}

} // namespace fusec::gpu
