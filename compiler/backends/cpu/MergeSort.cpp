#include "compiler/backends/cpu/MergeSort.h"

#include "compiler/backends/common/SortItems.h"

using namespace mlir;

namespace fusec {

ItemBuffers::ItemBuffers(CodeBuilder &builder, CpuSortAttr schedule, unsigned words, Value base,
                         Value room)
    : builder(builder), lanes(schedule.getLanes()), vectors(schedule.getVectors()), words(words),
      base(base), room(room) {}

Value ItemBuffers::addressOf(unsigned word, Value index) const {
  return builder.address(base, builder.getI64Type(),
                         builder.add(builder.mul(room, builder.index(2 * word)), index));
}

Values ItemBuffers::load(Value index, unsigned count) const {
  return llvm::map_to_vector(llvm::seq(words), [&](unsigned word) {
    return builder.load(addressOf(word, index), builder.getI64Type(), count);
  });
}

void ItemBuffers::store(const Values &items, Value index) const {
  for (auto [word, value] : llvm::enumerate(items))
    builder.store(value, addressOf(word, index));
}

void ItemBuffers::sortBlocks(Value begin, Value end, unsigned group) const {
  builder.loop(begin, end, builder.index(lanes * vectors), [&](Value start) {
    ItemVectors block;
    for (unsigned vector : llvm::seq(vectors))
      block.push_back(load(plus(start, vector * lanes), lanes));
    sortGroups(builder, block, group);
    for (unsigned vector : llvm::seq(vectors))
      store(block[vector], plus(start, vector * lanes));
  });
}

Value ItemBuffers::sort(Value start, Value count, Value wanted) const {
  unsigned block = lanes * vectors;
  Value end = builder.add(start, count);
  store(Values(words, builder.constant(builder.getI64IntegerAttr(INT64_MAX), block)), end);
  sortBlocks(start, end, block);

  auto mergePairs = [&](const Values &state) {
    Value span = state[0];
    Value from = state[1];
    Value to = builder.sub(room, from);
    Value pair = builder.add(span, span);
    auto runAt = [&](Value offset) {
      offset = builder.min(offset, count);
      Value begin = builder.add(from, offset);
      return Run{begin, builder.add(begin, builder.min(builder.sub(count, offset),
                                                       builder.min(span, wanted)))};
    };
    builder.loop(builder.index(0), count, pair, [&](Value first) {
      Value target = builder.add(to, first);
      merge(runAt(first), runAt(builder.add(first, span)),
            builder.min(builder.sub(count, first), builder.min(pair, wanted)),
            [&](const Values &items, Value offset) { store(items, builder.add(target, offset)); });
    });
    return Values{pair, to};
  };
  return builder
      .loopWhile(
          {builder.index(block), start},
          [&](const Values &state) { return builder.less(state[0], count); }, mergePairs)
      .back();
}

void ItemBuffers::loadHalf(Run run, ItemVectors &block) const {
  Value remaining = builder.sub(run.end, run.begin);
  Value last = builder.index(INT64_MAX);
  for (unsigned vector : llvm::seq(vectors / 2)) {
    Value isInRun = builder.less(
        plus(builder.laneNumbers(builder.getI64Type(), lanes), vector * lanes), remaining);
    for (Value &word : block.emplace_back(load(plus(run.begin, vector * lanes), lanes)))
      word = builder.select(isInRun, word, last);
  }
}

// Half a block waits in registers. It is merged with the next half of the run whose head comes
// first, and the lower half of the outcome then precedes all that is left.
void ItemBuffers::merge(Run a, Run b, Value count, Sink sink) const {
  int64_t half = lanes * vectors / 2;
  auto stateOf = [](Value first, Value second, ArrayRef<Values> waiting) {
    Values state = {first, second};
    for (const Values &items : waiting)
      state.append(items);
    return state;
  };
  ItemVectors start;
  loadHalf(a, start);
  builder.loop(
      builder.index(0), count, builder.index(half),
      stateOf(builder.min(plus(a.begin, half), a.end), b.begin, start),
      [&](Value offset, const Values &state) {
        Value first = state[0];
        Value second = state[1];
        ItemVectors block;
        for (ArrayRef rest = ArrayRef(state).drop_front(2); !rest.empty();
             rest = rest.drop_front(words))
          block.emplace_back(rest.take_front(words));
        Value takesFirst = builder.join<LLVM::OrOp>(
            builder.compare(LLVM::ICmpPredicate::sge, second, b.end),
            builder.both(builder.less(first, a.end),
                         items::precedes(builder, load(first, 1), load(second, 1))));
        loadHalf(
            {builder.select(takesFirst, first, second), builder.select(takesFirst, a.end, b.end)},
            block);
        mergeHalves(builder, block);
        for (unsigned vector : llvm::seq(vectors / 2))
          sink(block[vector], plus(offset, vector * lanes));
        return stateOf(builder.select(takesFirst, builder.min(plus(first, half), a.end), first),
                       builder.select(takesFirst, second, plus(second, half)),
                       ArrayRef(block).drop_front(vectors / 2));
      });
}

void ItemBuffers::skip(Run &a, Run &b, Value count) const {
  Value least = builder.max(builder.sub(count, builder.sub(b.end, b.begin)), builder.index(0));
  Value most = builder.min(count, builder.sub(a.end, a.begin));
  Value lastOfSecond = plus(builder.add(b.begin, count), -1);
  Value ofFirst = items::bisect(builder, least, most, [&](Value taken) {
    return items::precedes(builder, load(builder.add(a.begin, taken), 1),
                           load(builder.sub(lastOfSecond, taken), 1));
  });
  a.begin = builder.add(a.begin, ofFirst);
  b.begin = builder.add(b.begin, builder.sub(count, ofFirst));
}

} // namespace fusec
