// A row becomes items in scratch, which are sorted there. If only its first few are wanted, the
// rest of the row is compared with the worst of the best so far, and what beats that is sorted in
// now and then.
#include "compiler/backends/common/SortItems.h"
#include "compiler/backends/cpu/Emit.h"
#include "compiler/backends/cpu/MergeSort.h"
#include "compiler/backends/cpu/Scope.h"
#include "passes/schedule/cpu/SortSchedule.h"

using namespace mlir;

namespace fusec {
namespace {

class SortEmitter {
public:
  SortEmitter(const KernelArguments &arguments, CpuSortAttr schedule)
      : arguments(arguments), builder(arguments.builder), kernel(arguments.kernel),
        schedule(schedule), sort(*Sort::of(kernel)), layout(kernel, schedule), entry(arguments),
        lanes(schedule.getLanes()), keyLanes(lanes * 4 / sort.itemWords), length(size(sort.length)),
        count(size(sort.count)), scratch(builder, schedule, sort.itemWords,
                                         builder.address(builder.scratch(), builder.getI8Type(),
                                                         builder.index(kScratchHeaderBytes)),
                                         size(layout.room)) {}

  void run(unsigned phase) {
    Values counts =
        llvm::map_to_vector(layout.taskCounts, [&](const Expr &tasks) { return size(tasks); });
    builder.forEachTask(counts, builder.taskBegin(), builder.taskEnd(), [&](const Values &task) {
      Scope row = entry;
      for (unsigned axis : llvm::seq(kernel.outerCount))
        row.bind(axis, task[axis]);
      if (schedule.getPitch() != 0)
        sortShortRows(row, task.back());
      else if (!schedule.getSplit())
        sortRow(row);
      else if (phase == 0)
        sortPiece(row, task.back());
      else
        mergePieces(row, task.back(), phase);
    });
  }

private:
  Value size(const Expr &expr) const { return entry.position().emitFirst(expr); }

  /// With `remaining`, the lanes beyond so many come last.
  Value keysAt(const Scope &row, Value start, unsigned width, Value remaining) const {
    Scope vector = row.across(sort.axis, start, width, remaining);
    Value keys = sort.keyOf(builder, vector.vectorOf(sort.store.value));
    return items::keyOrLast(builder, vector.position().laneMask(), keys);
  }

  Value keysAt(const Scope &row, Value start) const {
    auto whole = [&] { return Values{keysAt(row, start, keyLanes, {})}; };
    if (exactQuotient(sort.length, keyLanes))
      return whole().front();
    Value remaining = builder.sub(length, start);
    auto part = [&] { return Values{keysAt(row, start, keyLanes, remaining)}; };
    return builder.branch(builder.less(remaining, builder.index(keyLanes)), part, whole).front();
  }

  Values itemsOf(Value keys, Value start) const {
    Value numbers = builder.laneNumbers(builder.getI64Type(), CodeBuilder::lanesOf(keys));
    return items::pack(builder, keys, builder.add(start, numbers));
  }

  void storePositions(const Scope &row, const Values &sorted, Value start) const {
    unsigned width = CodeBuilder::lanesOf(sorted.front());
    Value remaining = builder.sub(count, start);
    row.across(sort.axis, start, width, remaining)
        .position()
        .store(sort.store, items::positionOf(builder, sorted), /*stream=*/false);
  }

  void storeRow(const Scope &row, Value first, unsigned width) const {
    builder.loop(builder.index(0), count, builder.index(width), [&](Value start) {
      storePositions(row, scratch.load(builder.add(first, start), width), start);
    });
  }

  /// Several rows share a block.
  void sortShortRows(const Scope &rows, Value bundle) const {
    unsigned axis = kernel.outerCount - 1;
    unsigned pitch = schedule.getPitch();
    Value first = builder.mul(bundle, builder.index(layout.taskRows));
    Value height =
        builder.min(builder.sub(size(kernel.extent(axis)), first), builder.index(layout.taskRows));
    auto forEachRow = [&](function_ref<void(const Scope &, Value)> body) {
      builder.loop(builder.index(0), height, builder.index(1), [&](Value number) {
        body(rows.at(axis, builder.add(first, number)), builder.mul(number, builder.index(pitch)));
      });
    };
    Value zero = builder.index(0);
    forEachRow([&](const Scope &row, Value index) {
      Value keys = keysAt(row, zero, pitch, sort.length == pitch ? Value() : length);
      scratch.store(itemsOf(keys, zero), index);
    });
    scratch.sortBlocks(zero, builder.mul(height, builder.index(pitch)), pitch);
    auto wanted = static_cast<unsigned>(sort.count.asConstant().value_or(pitch));
    unsigned width = std::min({lanes, pitch, llvm::bit_ceil(std::max(wanted, 2U))});
    forEachRow([&](const Scope &row, Value index) { storeRow(row, index, width); });
  }

  void sortRow(Scope &row) const { storeRow(row, select(row, builder.index(0), length), lanes); }

  /// Sorts the best `count` of [begin, end), and gives their index in scratch.
  Value select(Scope &row, Value begin, Value end) const {
    row.compute(sort.store.value);
    Value seen = builder.min(builder.add(begin, size(layout.taken)), end);
    builder.loop(begin, seen, builder.index(keyLanes), [&](Value start) {
      scratch.store(itemsOf(keysAt(row, start), start), builder.sub(start, begin));
    });
    Value zero = builder.index(0);
    if (kernel.ranges.provesNonNegative(sort.count * 3 - layout.pieceLength) ||
        layout.taken == layout.pieceLength)
      return scratch.sort(zero, builder.sub(seen, begin), count);

    // The state is the buffer, its items, how many of those are sorted, and the next element.
    auto hasUnsorted = [&](const Values &state) { return builder.less(state[2], state[1]); };
    auto sortAndGoOn = [&](const Values &state) {
      Value buffer = scratch.sort(state[0], state[1], count);
      Value kept = builder.min(state[1], count);
      Values next = collect(row, state[3], end, builder.add(buffer, kept));
      return Values{buffer, builder.sub(next[0], buffer), kept, next[1]};
    };
    return builder.loopWhile({zero, builder.sub(seen, begin), zero, seen}, hasUnsorted, sortAndGoOn)
        .front();
  }

  /// Appends at index `free` the elements of [begin, end) that beat the item before it, until there
  /// are enough to sort again. Gives the next free index and the next element.
  Values collect(const Scope &row, Value begin, Value end, Value free) const {
    constexpr int64_t kLeastBatch = 8;
    Value one = builder.index(1);
    Value worst = items::keyOf(builder, scratch.load(builder.sub(free, one), 1));
    Value enough = builder.add(free, size(sort.count + kLeastBatch));
    Value spilled = builder.allocate(sort.keyType, keyLanes);

    auto isNotZero = [&](Value bits) {
      return builder.compare(LLVM::ICmpPredicate::ne, bits, builder.index(0));
    };
    auto append = [&](Value keys, Value bits, Value start, Value index) {
      builder.store(keys, spilled);
      Values last = builder.loopWhile(
          {bits, index}, [&](const Values &state) { return isNotZero(state[0]); },
          [&](const Values &state) {
            Value lane = builder.make<LLVM::CountTrailingZerosOp>(state[0].getType(), state[0],
                                                                  /*is_zero_poison=*/true);
            Value key = builder.load(builder.address(spilled, sort.keyType, lane), sort.keyType, 1);
            scratch.store(items::pack(builder, key, builder.add(start, lane)), state[1]);
            return Values{builder.both(state[0], builder.sub(state[0], one)),
                          builder.add(state[1], one)};
          });
      return Values{last[1]};
    };
    auto goesOn = [&](const Values &state) {
      return builder.both(builder.less(state[0], enough), builder.less(state[1], end));
    };
    return builder.loopWhile({free, begin}, goesOn, [&](const Values &state) {
      Value keys = keysAt(row, state[1]);
      // A tie loses, since it comes later in the row.
      Value bits = builder.make<LLVM::ZExtOp>(
          builder.getI64Type(), builder.make<LLVM::BitcastOp>(builder.getIntegerType(keyLanes),
                                                              builder.less(keys, worst)));
      Values next = builder.branch(
          isNotZero(bits), [&] { return append(keys, bits, state[1], state[0]); },
          [&] { return Values{state[0]}; });
      next.push_back(builder.add(state[1], builder.index(keyLanes)));
      return next;
    });
  }

  ItemBuffers partials() const {
    return {builder, schedule, sort.itemWords, arguments.partials, size(layout.partialRoom)};
  }

  /// Where `phase` leaves the run that starts with a piece.
  Value slotOf(const Scope &row, Value piece, unsigned phase) const {
    Expr number = linearize(identityIndex(kernel.outerCount), kernel.extents(0, kernel.outerCount));
    Value first = row.position().emitFirst(layout.partialRoom * (phase % 2) +
                                           number * layout.slot * SortLayout::kPieces);
    return builder.add(first, builder.mul(piece, size(layout.slot)));
  }

  /// The items of a run that covers so many pieces.
  Value runLength(Value piece, int64_t pieces) const {
    Value rest = builder.sub(length, builder.mul(piece, size(layout.pieceLength)));
    return builder.min(rest, size(min(layout.pieceLength * pieces, sort.count)));
  }

  void sortPiece(Scope &row, Value piece) const {
    Value begin = builder.mul(piece, size(layout.pieceLength));
    Value first =
        select(row, begin, builder.min(builder.add(begin, size(layout.pieceLength)), length));
    Value slot = slotOf(row, piece, 0);
    builder.loop(builder.index(0), runLength(piece, 1), builder.index(lanes), [&](Value start) {
      partials().store(scratch.load(builder.add(first, start), lanes), builder.add(slot, start));
    });
  }

  /// The tasks of the pieces of two runs share their merging, so every phase has work for all.
  void mergePieces(const Scope &row, Value piece, unsigned phase) const {
    int64_t pieces = int64_t{1} << phase;
    ItemBuffers buffers = partials();
    Value first = builder.both(piece, builder.index(-pieces));
    auto runAt = [&](Value start) {
      Value begin = slotOf(row, start, phase - 1);
      return ItemBuffers::Run{begin, builder.add(begin, runLength(start, pieces / 2))};
    };
    ItemBuffers::Run a = runAt(first);
    ItemBuffers::Run b = runAt(builder.add(first, builder.index(pieces / 2)));
    Value total = runLength(first, pieces);
    Value skipped = builder.min(builder.mul(builder.sub(piece, first), size(layout.slot)), total);
    buffers.skip(a, b, skipped);
    Value slot = slotOf(row, piece, phase);
    buffers.merge(a, b, builder.min(builder.sub(total, skipped), size(layout.slot)),
                  [&](const Values &merged, Value offset) {
                    if (phase == SortLayout::kPieceBits)
                      storePositions(row, merged, builder.add(skipped, offset));
                    else
                      buffers.store(merged, builder.add(slot, offset));
                  });
  }

  const KernelArguments &arguments;
  CodeBuilder &builder;
  const StagedKernel &kernel;
  CpuSortAttr schedule;
  Sort sort;
  SortLayout layout;
  Scope entry;
  unsigned lanes;
  /// Two vectors of keys.
  unsigned keyLanes;
  Value length;
  Value count;
  ItemBuffers scratch;
};

} // namespace

void emitSort(const KernelArguments &arguments, CpuSortAttr schedule, unsigned phase) {
  SortEmitter(arguments, schedule).run(phase);
}

} // namespace fusec
